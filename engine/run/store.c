#include "engine/run/store.h"

#include <stdlib.h>
#include <sys/mman.h>

#define NONE (-1)

typedef struct unit {
    int32_t references;
    int32_t place, shelf; /* at most one is set; a shelf is room for a unit in host memory */
    int32_t source;       /* the unit that it is about to be a copy of */
    uint64_t pinned_in;   /* a round */
} unit;

/* Free numbers. The last one freed is used first, so little memory is ever touched. */
typedef struct stack {
    int32_t *items;
    int count;
} stack;

struct moe_store {
    moe_store_shape shape;
    moe_movers movers;
    moe_forward *forward;

    unit *units;
    int32_t *tenants; /* [place]: its unit */
    stack free_units, free_places, free_shelves;
    stack copies; /* units with a source */
    uint8_t *shelves;

    uint64_t round;
    int pinned;
    int hand; /* the place at which the search for an unpinned unit goes on */
};

/* One more than the units can fill, so that two can change sides when all are taken. */
static int shelf_count(const moe_store_shape *shape)
{
    return shape->units - shape->places + 1;
}

static size_t shelf_bytes(const moe_store_shape *shape)
{
    return (size_t)shelf_count(shape) * shape->unit_bytes + 1;
}

static size_t book_bytes(const moe_store_shape *shape)
{
    const size_t numbers =
        (size_t)shape->units + 3 * (size_t)shape->places + (size_t)shelf_count(shape);
    return sizeof(moe_store) + (size_t)shape->units * sizeof(unit) + numbers * sizeof(int32_t);
}

size_t moe_store_bytes(const moe_store_shape *shape)
{
    return book_bytes(shape) + shelf_bytes(shape);
}

static void push(stack *onto, int32_t item)
{
    onto->items[onto->count++] = item;
}

static int32_t pop(stack *from)
{
    return from->items[--from->count];
}

/* Lays a stack of all numbers below `count` at `memory`, and returns what follows it. */
static int32_t *fill(stack *with_all, int32_t *memory, int count)
{
    with_all->items = memory;
    while (with_all->count < count)
        push(with_all, count - 1 - with_all->count);
    return memory + count;
}

moe_store *moe_store_new(const moe_store_shape *shape, const moe_movers *movers,
                         moe_forward *forward)
{
    moe_store *store = calloc(1, book_bytes(shape));
    if (!store)
        return NULL;
    *store = (moe_store){.shape = *shape, .movers = *movers, .forward = forward, .round = 1};
    store->units = (unit *)(store + 1);
    store->tenants = (int32_t *)(store->units + shape->units);
    int32_t *next = fill(&store->free_units, store->tenants + shape->places, shape->units);
    next = fill(&store->free_places, next, shape->places);
    store->copies.items = fill(&store->free_shelves, next, shelf_count(shape));

    store->shelves =
        mmap(NULL, shelf_bytes(shape), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (store->shelves == MAP_FAILED) {
        free(store);
        return NULL;
    }
    return store;
}

void moe_store_free(moe_store *store)
{
    if (store)
        munmap(store->shelves, shelf_bytes(&store->shape));
    free(store);
}

int moe_store_used(const moe_store *store)
{
    return store->shape.units - store->free_units.count;
}

int32_t moe_store_take(moe_store *store)
{
    const int32_t id = pop(&store->free_units);
    store->units[id] = (unit){.references = 1, .place = NONE, .shelf = NONE, .source = NONE};
    return id;
}

void moe_store_share(moe_store *store, int32_t id)
{
    store->units[id].references++;
}

void moe_store_release(moe_store *store, int32_t id)
{
    unit *released = &store->units[id];
    if (--released->references > 0)
        return;
    if (released->place != NONE)
        push(&store->free_places, released->place);
    if (released->shelf != NONE)
        push(&store->free_shelves, released->shelf);
    push(&store->free_units, id);
}

bool moe_store_is_shared(const moe_store *store, int32_t id)
{
    return store->units[id].references > 1;
}

void moe_store_unpin_all(moe_store *store)
{
    store->round++;
    store->pinned = 0;
}

static bool is_pinned(const moe_store *store, int32_t id)
{
    return store->units[id].pinned_in == store->round;
}

int moe_store_room(const moe_store *store)
{
    return store->shape.places - store->pinned;
}

int moe_store_unpinned(const moe_store *store, const int32_t *ids, int count)
{
    int unpinned = 0;
    for (int i = 0; i < count; i++)
        unpinned += !is_pinned(store, ids[i]);
    return unpinned;
}

void moe_store_pin(moe_store *store, const int32_t *ids, int count)
{
    for (int i = 0; i < count; i++) {
        store->pinned += !is_pinned(store, ids[i]);
        store->units[ids[i]].pinned_in = store->round;
    }
}

static void *shelf_memory(const moe_store *store, int32_t shelf)
{
    return store->shelves + (size_t)shelf * store->shape.unit_bytes;
}

/* Returns the place that the unit leaves, whose contents stay as they were. */
static int32_t set_aside(moe_store *store, int32_t id)
{
    unit *leaving = &store->units[id];
    const int32_t place = leaving->place;
    leaving->shelf = pop(&store->free_shelves);
    leaving->place = NONE;
    store->movers.export(store->forward, place, shelf_memory(store, leaving->shelf));
    return place;
}

/* A pinned unit lacks a place, so some place is free or holds an unpinned one. */
static int32_t vacate(moe_store *store)
{
    if (store->free_places.count > 0)
        return pop(&store->free_places);
    while (is_pinned(store, store->tenants[store->hand]))
        store->hand = (store->hand + 1) % store->shape.places;
    return set_aside(store, store->tenants[store->hand]);
}

static void move_in(moe_store *store, int32_t id, int32_t place)
{
    store->units[id].place = place;
    store->tenants[place] = id;
}

int32_t moe_store_place(moe_store *store, int32_t id)
{
    unit *wanted = &store->units[id];
    if (wanted->place == NONE)
        move_in(store, id, vacate(store));
    if (wanted->shelf != NONE) {
        store->movers.import(store->forward, wanted->place, shelf_memory(store, wanted->shelf));
        push(&store->free_shelves, wanted->shelf);
        wanted->shelf = NONE;
    }
    return wanted->place;
}

int32_t moe_store_unshare(moe_store *store, int32_t id)
{
    const int32_t copy = moe_store_take(store);
    store->units[copy].source = id;
    store->units[id].references--;
    moe_store_pin(store, &copy, 1);
    push(&store->copies, copy);
    return copy;
}

void moe_store_settle(moe_store *store)
{
    while (store->copies.count > 0) {
        const int32_t id = pop(&store->copies);
        const unit *source = &store->units[store->units[id].source];
        const int32_t place = vacate(store); /* this may set the source aside */
        move_in(store, id, place);
        if (source->place != NONE)
            store->movers.copy(store->forward, place, source->place);
        else if (source->shelf != NONE)
            store->movers.import(store->forward, place, shelf_memory(store, source->shelf));
    }
}

bool moe_store_audit(const moe_store *store, int64_t references)
{
    int used = 0;
    int placed = 0;
    int shelved = 0;
    for (int32_t id = 0; id < store->shape.units; id++) {
        const unit *held = &store->units[id];
        if (held->references == 0)
            continue;
        if (held->place != NONE && (held->shelf != NONE || store->tenants[held->place] != id))
            return false;
        references -= held->references;
        used++;
        placed += held->place != NONE;
        shelved += held->shelf != NONE;
    }
    return references == 0 && used == moe_store_used(store) &&
           placed + store->free_places.count == store->shape.places &&
           shelved + store->free_shelves.count == shelf_count(&store->shape);
}
