/* The inside of a cache. */
#ifndef MOE_CACHE_TREE_H
#define MOE_CACHE_TREE_H

#include <sys/queue.h>

#include "engine/cache/cache.h"

#define MOE_NOWHERE (-1)

/* What was evicted is remembered until something else takes its place in a table of this size. */
#define MOE_GHOSTS (1 << 16)

LIST_HEAD(moe_nodes, moe_node);

struct moe_node {
    moe_label label;
    moe_node *parent; /* the root for a first page; NULL in a spare node */
    LIST_ENTRY(moe_node) link;
    struct moe_nodes children[MOE_CELL_KINDS];
    int locks;

    int32_t cell;
    int32_t unit; /* a page's, which it keeps; or that of the tail of a snapshot with no cell yet */
    int32_t state; /* of such a snapshot */

    double due;        /* when a snapshot may go to the disk */
    bool past_writing; /* it has had its turn at the disk */
    bool chosen;       /* of spill.c */
};

/* Of fetch.c and persist.c. */
typedef struct moe_disk {
    moe_archive *archive;
    uint64_t size, written;
    bool listed;
    uint64_t round; /* counts moe_cache_tend() */

    moe_fetch *fetch;
    bool reading;      /* for that fetch */
    int reached;       /* the tokens that the tree had of it at that time */
    moe_node *awaited; /* the last page that it has brought, which is of use only with the rest */

    moe_node *target;    /* the snapshot that is being written, with the pages before it */
    size_t writing;      /* bytes, or 0 */
    moe_digest last_key; /* of that write */
    double allowance;    /* in bytes */
    double due;          /* when to look for another target */
} moe_disk;

struct moe_cache {
    moe_cache_shape shape;
    moe_forward *forward;
    moe_store *pages, *states;
    moe_vault *vault;

    moe_node root;
    moe_node *nodes;
    int extent; /* none from here on has been used */
    struct moe_nodes spare;
    moe_node **unsaved;
    int unsaved_count;
    int doubled; /* pages with a unit and a cell */
    int hand;    /* the node at which the search for one goes on */

    uint64_t visits;
    double now;   /* by the clock */
    double era;   /* in half-lives of what is saved */
    bool spilled; /* and nothing has changed since */
    uint64_t *ghosts;
    uint64_t evictions;
    moe_disk disk;
};

static inline moe_cell_kind moe_kind_with(int tokens)
{
    return tokens == MOE_PAGE_TOKENS ? MOE_PAGE : MOE_SNAPSHOT;
}

static inline moe_cell_kind moe_kind_of(const moe_node *node)
{
    return moe_kind_with(node->label.count);
}

/* Tokens from the start to its end. */
static inline int moe_position_of(const moe_node *node)
{
    return node->label.depth * MOE_PAGE_TOKENS + node->label.count % MOE_PAGE_TOKENS;
}

static inline bool moe_has_states(const moe_cache *cache)
{
    return cache->shape.ram.state_bytes > 0;
}

static inline bool moe_is_leaf(const moe_node *node)
{
    return LIST_EMPTY(&node->children[MOE_PAGE]) && LIST_EMPTY(&node->children[MOE_SNAPSHOT]);
}

static inline uint8_t *moe_cell_of(const moe_cache *cache, const moe_node *node)
{
    return moe_vault_data(cache->vault, moe_kind_of(node), node->cell);
}

#define MOE_EACH_CHILD(child, node, kind)                                   \
    for (moe_node * (child) = LIST_FIRST(&(node)->children[kind]); (child); \
         (child) = LIST_NEXT(child, link))

/* Spare ones too. */
#define MOE_EACH_NODE(node, cache) \
    for (moe_node * (node) = (cache)->nodes; (node) < (cache)->nodes + (cache)->extent; (node)++)

/* tree.c. A `page` of NULL stands for the start of the group's prompts. */

int moe_node_count(const moe_cache_shape *shape);

static inline int moe_end_of(const moe_node *page)
{
    return page ? moe_position_of(page) : 0;
}

static inline const moe_digest *moe_key_of(const moe_node *page, const moe_digest *group)
{
    return page ? &page->label.key : group;
}

static inline moe_digest moe_key_after(const moe_digest *before, const int32_t *tokens, int count)
{
    return moe_digest_after(before, tokens, (size_t)count * sizeof(*tokens));
}

/* The page, or with fewer tokens the snapshot, that follows a page; or NULL. */
moe_node *moe_find_child(const moe_cache *cache, const moe_node *page, const moe_digest *group,
                         const int32_t *tokens, int count);

/* The new node has neither unit nor cell. */
moe_node *moe_add_child(moe_cache *cache, moe_node *page, const moe_digest *group,
                        const int32_t *tokens, int count);
moe_node *moe_add_labelled(moe_cache *cache, moe_node *parent, const moe_label *label);
void moe_remove_leaf(moe_cache *cache, moe_node *node);

void moe_set_unit(moe_cache *cache, moe_node *page, int32_t unit);
void moe_set_cell(moe_cache *cache, moe_node *node, int32_t cell); /* once its data is whole */

/* Lets go of the units of a snapshot that is no longer unsaved. */
void moe_release_sources(moe_cache *cache, moe_node *snapshot);

/* Makes a node a visit's own, as of now. */
void moe_stamp(moe_cache *cache, moe_node *node, uint64_t visit);

/* Whether a page with this key, or a snapshot on one, was evicted. */
bool moe_was_evicted(const moe_cache *cache, const moe_digest *page, moe_cell_kind kind);

/* cache.c */

/* Gives each unsaved snapshot a cell, or evicts it. */
void moe_save_snapshots(moe_cache *cache);

/* evict.c */

void moe_age(moe_cache *cache, int tokens, double ms);
double moe_score_of(const moe_cache *cache, const moe_node *leaf);

/* Evicts the leaf with the lowest score, if that is below `limit`; of all, or of those in RAM. */
bool moe_evict(moe_cache *cache, double limit, bool with_cell);
void moe_evict_leaf(moe_cache *cache, moe_node *leaf);

/* Evicts what scores below `limit` if it must. Returns MOE_NOWHERE if that is not enough. */
int32_t moe_take_cell(moe_cache *cache, moe_cell_kind kind, double limit);

/* Fills a cell from a node's units. Fails, and frees the cell, if the device has failed. */
bool moe_copy_to_cell(moe_cache *cache, moe_node *node, int32_t cell);

void moe_reclaim_page(void *cache, void *page);

/* revive.c */

/* Builds the tree from the vault's labels. Returns false when memory runs out. */
bool moe_revive(moe_cache *cache);

/* fetch.c and persist.c, which need the parcel. Each starts at most one transfer. */

/* Returns whether it has need of the disk. */
bool moe_continue_fetch(moe_cache *cache, moe_parcel *parcel);

void moe_start_persisting(moe_cache *cache, const moe_cache_home *home);
void moe_refill_allowance(moe_cache *cache, double ms);
void moe_note_snapshot(moe_cache *cache, moe_node *snapshot);
void moe_finish_write(moe_cache *cache);
void moe_continue_writing(moe_cache *cache, moe_parcel *parcel);

#endif
