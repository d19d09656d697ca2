/*
 * Reference-counted units of sequence memory: one store holds KV pages, another recurrent states.
 *
 * A unit has a lasting number, and lies in one of the forward pass's numbered places, or aside in
 * host memory, or nowhere while it is blank. Each step pins the units that it needs; a unit is set
 * aside only when a pinned one needs its place. Nothing allocates after moe_store_new().
 *
 * A kept unit outlasts its last reference. It is then idle: it counts as neither used nor in the
 * way, and its keeper is asked to let it go before any other is set aside.
 */
#ifndef MOE_CACHE_STORE_H
#define MOE_CACHE_STORE_H

#include "engine/model/forward.h"

typedef struct moe_store_shape {
    int units, places; /* at least as many units as places */
    size_t unit_bytes;
} moe_store_shape;

typedef struct moe_movers {
    void (*copy)(moe_forward *forward, int to, int from);
    void (*export)(moe_forward *forward, int place, void *to);
    void (*import)(moe_forward *forward, int place, const void *from);
} moe_movers;

typedef struct moe_store moe_store;

/* The host memory that a store reserves. It is touched only as units are set aside. */
size_t moe_store_bytes(const moe_store_shape *shape);

/* Returns NULL when memory runs out. */
moe_store *moe_store_new(const moe_store_shape *shape, const moe_movers *movers,
                         moe_forward *forward);
void moe_store_free(moe_store *store);

int moe_store_used(const moe_store *store);

/* No place from this one on holds a unit. */
int moe_store_extent(const moe_store *store);

/* Returns a blank unit with one reference. One must be free. */
int32_t moe_store_take(moe_store *store);
void moe_store_share(moe_store *store, int32_t id);
void moe_store_release(moe_store *store, int32_t id);
bool moe_store_is_shared(const moe_store *store, int32_t id);

/* A unit in a place that is free now, or -1. Nothing moves for it. */
int32_t moe_store_take_spare(moe_store *store);

/* Must bring the store nearer to having a free place: by forgetting this idle unit, or others. */
typedef void (*moe_reclaim)(void *context, void *keeper);

void moe_store_set_reclaim(moe_store *store, moe_reclaim reclaim, void *context);
void moe_store_keep(moe_store *store, int32_t id, void *keeper);
void moe_store_forget(moe_store *store, int32_t id);
const void *moe_store_keeper(const moe_store *store, int32_t id);

/* Reclaims the idle units that lie aside, whose room the next step may need. */
void moe_store_tidy(moe_store *store);

/* Copies a unit out, wherever it lies; and fills a pinned, blank one. */
void moe_store_export(moe_store *store, int32_t id, void *to);
void moe_store_import(moe_store *store, int32_t id, const void *from);

void moe_store_unpin_all(moe_store *store);

/* Places that no pinned unit claims. */
int moe_store_room(const moe_store *store);

/* The room that pinning these would take. */
int moe_store_unpinned(const moe_store *store, const int32_t *ids, int count);
void moe_store_pin(moe_store *store, const int32_t *ids, int count);

/*
 * Copy on write, in two parts because copying may set unpinned units aside. While pinning, trade a
 * reference to a shared unit for a new pinned one, which the next moe_store_settle() fills.
 */
int32_t moe_store_unshare(moe_store *store, int32_t id);
void moe_store_settle(moe_store *store);

/* Brings a pinned unit into a place, if it is not in one, and returns that place. */
int32_t moe_store_place(moe_store *store, int32_t id);

/* Whether the books balance, given the references and the kept units that others claim. */
bool moe_store_audit(const moe_store *store, int64_t references, int kept);

#endif
