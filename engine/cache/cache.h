/*
 * Saved prompts: a tree of whole KV pages, on which hang snapshots of the recurrent states. A page
 * is on a device, in RAM or both; a snapshot is in RAM; either may also be on disk. docs/cache.md
 * has the rules. The step thread alone uses a cache, and allocates only at its start and end.
 */
#ifndef MOE_CACHE_CACHE_H
#define MOE_CACHE_CACHE_H

#include "engine/cache/archive.h"
#include "engine/cache/marks.h"
#include "engine/cache/store.h"
#include "engine/cache/vault.h"

typedef struct moe_cache_shape {
    moe_vault_shape ram;
    int places, units; /* of the store of pages */
    int unsaved;       /* most snapshots that can be made between two moe_cache_tend() */
} moe_cache_shape;

/* Where saved prompts come from, and outlast the cache. All may be zero. */
typedef struct moe_cache_home {
    moe_digest identity;
    int file;             /* as in moe_host */
    moe_archive *archive; /* must outlive the cache */
    uint64_t disk_size;
} moe_cache_home;

typedef struct moe_cache moe_cache;
typedef struct moe_node moe_node;

size_t moe_cache_bytes(const moe_cache_shape *shape);

/* Returns NULL when memory runs out. */
moe_cache *moe_cache_new(const moe_cache_shape *shape, const moe_cache_home *home,
                         moe_forward *forward, moe_store *pages, moe_store *states);
void moe_cache_free(moe_cache *cache);

/* Before each step: copies new snapshots to RAM, and keeps the disk at work. */
void moe_cache_tend(moe_cache *cache, double now_ms);

/* When it next has something to do unasked, or INFINITY. */
double moe_cache_deadline(const moe_cache *cache);

/* Whether a later cache can take over its RAM. */
bool moe_cache_is_lasting(const moe_cache *cache);

/* Copies pages to RAM for such a cache, and evicts nothing. Returns whether all have fitted. */
bool moe_cache_spill(moe_cache *cache);

/* The same at its end, when it gives up what is worth least so that the rest fits. */
void moe_cache_bequeath(moe_cache *cache);

/* Writes what is worth keeping to the disk, and waits for that. */
void moe_cache_flush(moe_cache *cache);

typedef struct moe_cache_figures {
    uint64_t ram, disk;          /* bytes now */
    uint64_t evictions, written; /* since it was made */
} moe_cache_figures;

moe_cache_figures moe_cache_count(const moe_cache *cache);

/* Finding a prompt */

typedef enum {
    MOE_CACHE_OFF,
    MOE_CACHE_NEW,
    MOE_CACHE_HIT,
    MOE_CACHE_DISK,
    MOE_CACHE_EVICTED,
    MOE_CACHE_CHANGED,
} moe_cache_verdict;

/* It holds only until the cache next changes. */
typedef struct moe_match {
    moe_node *page, *snapshot; /* to resume from; either may be NULL */
    int tokens;                /* that those cover */
    int common;                /* tokens in common with some saved prompt */
    moe_cache_verdict verdict;
} moe_match;

moe_match moe_cache_match(const moe_cache *cache, const moe_query *query);

/* How many of its pages are pinned already. */
int moe_match_pinned(const moe_cache *cache, const moe_match *match);

/* How many of them lead to this page too, which may be NULL. */
int moe_match_shared(const moe_match *match, const moe_node *page);

/* One prompt's claim on the disk. Zero it first. */
typedef struct moe_fetch {
    enum {
        MOE_FETCH_UNASKED,
        MOE_FETCH_WAITING,
        MOE_FETCH_READING,
    } stage;
    int tries;
    uint64_t done_in; /* the round in which the last of them succeeded */
    bool brought;     /* anything */
    moe_query query;
    int target; /* in tokens */
    bool has_snapshot;
} moe_fetch;

/*
 * Whether the prompt should wait, because more of it is coming from the disk. If so, ask again
 * after each moe_cache_tend(), or else withdraw the fetch. Ask only when the prompt has room to
 * run, since what is brought needs that room too.
 */
bool moe_cache_fetches(moe_cache *cache, moe_fetch *fetch, const moe_query *query);
void moe_cache_withdraw(moe_cache *cache, moe_fetch *fetch);
bool moe_cache_is_fetching(const moe_cache *cache);

/* Following a sequence */

/* A sequence's way through the tree. Nothing on it is evicted, snapshots apart. */
typedef struct moe_trail {
    moe_itinerary itinerary;
    moe_node *tip;    /* its last whole page, or NULL */
    int pages;        /* up to that one */
    int saved;        /* tokens before the last snapshot on it */
    moe_node *source; /* the snapshot that it has yet to restore */
    bool restored;
    uint64_t visit;
} moe_trail;

/* Gives the first trail->pages of `pages` a unit each. Pin them, and restore before they run. */
void moe_trail_enter(moe_cache *cache, moe_trail *trail, const moe_query *query,
                     const moe_match *match, int32_t *pages);
void moe_trail_restore(moe_cache *cache, moe_trail *trail, int32_t *pages, int32_t state);

void moe_trail_fork(moe_trail *to, const moe_trail *from);

/* Adds a page that has become whole. If the tree has its like, *unit is traded for that. */
void moe_trail_extend(moe_cache *cache, moe_trail *trail, const int32_t *tokens, int32_t *unit);

/* What a sequence has beyond its whole pages. */
typedef struct moe_tail {
    int32_t tokens[MOE_PAGE_TOKENS];
    int count;
    int32_t page; /* the unit that they are in, if there are any */
} moe_tail;

/* Makes a snapshot. The two units are shared, and must not change, until moe_cache_tend(). */
void moe_trail_save(moe_cache *cache, moe_trail *trail, const moe_tail *tail, int32_t state);

/* Makes a last snapshot in the same way. */
void moe_trail_leave(moe_cache *cache, moe_trail *trail, const moe_tail *tail, int32_t state);

/* What the cache holds of the two stores. */
typedef struct moe_cache_books {
    int64_t page_references, state_references;
    int kept_pages;
    int trails; /* that have a page */
} moe_cache_books;

/* Whether the tree is sound, and agrees with the vault. */
bool moe_cache_audit(const moe_cache *cache, moe_cache_books *books);

#endif
