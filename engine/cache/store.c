#include "engine/cache/store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#define NONE (-1)

typedef struct unit {
    int32_t references;
    int32_t place, shelf; /* at most one is set; a shelf is room for a unit in host memory */
    int32_t source;       /* the unit that it is about to be a copy of */
    uint64_t pinned_in;   /* a round */
    void *keeper;
    TAILQ_ENTRY(unit) link; /* while it is idle */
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
    stack free_units, free_shelves;
    stack free_places; /* a heap: the lowest is used first, so that the highest can be lent */
    int extent;
    stack copies; /* units with a source */
    uint8_t *shelves;

    TAILQ_HEAD(, unit) idle; /* those on shelves, then by how long */
    int used;
    moe_reclaim reclaim;
    void *context;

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

/* Every place may hold an idle unit beside those in use. */
static int id_count(const moe_store_shape *shape)
{
    return shape->units + shape->places;
}

static size_t book_bytes(const moe_store_shape *shape)
{
    const size_t numbers =
        (size_t)id_count(shape) + 3 * (size_t)shape->places + (size_t)shelf_count(shape);
    return sizeof(moe_store) + (size_t)id_count(shape) * sizeof(unit) + numbers * sizeof(int32_t);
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

static void free_place(moe_store *store, int32_t place)
{
    int32_t *heap = store->free_places.items;
    int at = store->free_places.count++;
    for (; at && heap[(at - 1) / 2] > place; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = place;

    store->tenants[place] = NONE;
    while (store->extent && store->tenants[store->extent - 1] == NONE)
        store->extent--;
}

static int32_t take_place(moe_store *store)
{
    int32_t *heap = store->free_places.items;
    const int32_t lowest = heap[0], last = pop(&store->free_places);
    const int count = store->free_places.count;
    int at = 0;
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (last < heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return lowest;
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
    store->tenants = (int32_t *)(store->units + id_count(shape));
    TAILQ_INIT(&store->idle);
    int32_t *next = fill(&store->free_units, store->tenants + shape->places, id_count(shape));
    store->free_places.items = next;
    for (int32_t place = 0; place < shape->places; place++)
        free_place(store, place);
    store->copies.items = fill(&store->free_shelves, next + shape->places, shelf_count(shape));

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
    return store->used;
}

int moe_store_extent(const moe_store *store)
{
    return store->extent;
}

int32_t moe_store_take(moe_store *store)
{
    const int32_t id = pop(&store->free_units);
    store->units[id] = (unit){.references = 1, .place = NONE, .shelf = NONE, .source = NONE};
    store->used++;
    return id;
}

void moe_store_share(moe_store *store, int32_t id)
{
    unit *shared = &store->units[id];
    if (shared->references++ > 0)
        return;
    TAILQ_REMOVE(&store->idle, shared, link);
    store->used++;
}

static void discard(moe_store *store, int32_t id)
{
    const unit *gone = &store->units[id];
    if (gone->place != NONE)
        free_place(store, gone->place);
    if (gone->shelf != NONE)
        push(&store->free_shelves, gone->shelf);
    push(&store->free_units, id);
}

void moe_store_release(moe_store *store, int32_t id)
{
    unit *released = &store->units[id];
    if (--released->references > 0)
        return;
    store->used--;
    if (!released->keeper)
        discard(store, id);
    else if (released->shelf != NONE)
        TAILQ_INSERT_HEAD(&store->idle, released, link);
    else
        TAILQ_INSERT_TAIL(&store->idle, released, link);
}

void moe_store_set_reclaim(moe_store *store, moe_reclaim reclaim, void *context)
{
    store->reclaim = reclaim;
    store->context = context;
}

void moe_store_keep(moe_store *store, int32_t id, void *keeper)
{
    store->units[id].keeper = keeper;
}

void moe_store_forget(moe_store *store, int32_t id)
{
    unit *forgotten = &store->units[id];
    forgotten->keeper = NULL;
    if (forgotten->references > 0)
        return;
    TAILQ_REMOVE(&store->idle, forgotten, link);
    discard(store, id);
}

const void *moe_store_keeper(const moe_store *store, int32_t id)
{
    return store->units[id].keeper;
}

void moe_store_tidy(moe_store *store)
{
    for (const unit *first; (first = TAILQ_FIRST(&store->idle)) && first->shelf != NONE;)
        store->reclaim(store->context, first->keeper);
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
    while (store->free_places.count == 0 && !TAILQ_EMPTY(&store->idle))
        store->reclaim(store->context, TAILQ_FIRST(&store->idle)->keeper);
    if (store->free_places.count > 0)
        return take_place(store);
    while (is_pinned(store, store->tenants[store->hand]))
        store->hand = (store->hand + 1) % store->shape.places;
    return set_aside(store, store->tenants[store->hand]);
}

static void move_in(moe_store *store, int32_t id, int32_t place)
{
    store->units[id].place = place;
    store->tenants[place] = id;
    if (place >= store->extent)
        store->extent = place + 1;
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

int32_t moe_store_take_spare(moe_store *store)
{
    if (store->free_places.count == 0)
        return NONE;
    const int32_t id = moe_store_take(store);
    move_in(store, id, take_place(store));
    return id;
}

void moe_store_export(moe_store *store, int32_t id, void *to)
{
    const unit *wanted = &store->units[id];
    if (wanted->shelf != NONE)
        memcpy(to, shelf_memory(store, wanted->shelf), store->shape.unit_bytes);
    else
        store->movers.export(store->forward, wanted->place, to);
}

void moe_store_import(moe_store *store, int32_t id, const void *from)
{
    store->movers.import(store->forward, moe_store_place(store, id), from);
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

bool moe_store_audit(const moe_store *store, int64_t references, int kept)
{
    int used = 0;
    int idle = 0;
    int placed = 0;
    int shelved = 0;
    for (int32_t id = 0; id < id_count(&store->shape); id++) {
        const unit *held = &store->units[id];
        if (held->references == 0 && !held->keeper)
            continue;
        if (held->place != NONE && (held->shelf != NONE || store->tenants[held->place] != id))
            return false;
        references -= held->references;
        kept -= held->keeper != NULL;
        ++*(held->references ? &used : &idle);
        placed += held->place != NONE;
        shelved += held->shelf != NONE;
    }
    const bool all_counted = used + idle + store->free_units.count == id_count(&store->shape);
    for (const unit *listed = TAILQ_FIRST(&store->idle); listed; listed = TAILQ_NEXT(listed, link))
        idle--;
    return references == 0 && kept == 0 && idle == 0 && used == store->used && all_counted &&
           placed + store->free_places.count == store->shape.places &&
           shelved + store->free_shelves.count == shelf_count(&store->shape);
}
