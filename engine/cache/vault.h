/*
 * The RAM tier: cells for pages and for snapshots, within one budget, in a file in memory that
 * outlives the engine. Each full cell has a label that says all that is known of it, and is written
 * last. So whenever an engine ends, the next can rebuild its tree from the labels alone.
 */
#ifndef MOE_CACHE_VAULT_H
#define MOE_CACHE_VAULT_H

#include "engine/cache/digest.h"
#include "kernels/backend.h"

typedef enum {
    MOE_PAGE,
    MOE_SNAPSHOT, /* the page that its tail is in, then the recurrent states */
    MOE_CELL_KINDS,
} moe_cell_kind;

typedef struct moe_label {
    moe_digest parent, key; /* the parent of a first page is its group */
    int32_t tokens[MOE_PAGE_TOKENS];
    int32_t count;  /* of those: all in a page, and fewer in a snapshot's tail */
    int32_t depth;  /* whole pages from the start, a page itself included */
    int32_t rank;   /* of a snapshot */
    uint64_t visit; /* of the last request that passed it */
    double era;     /* and when */
} moe_label;

typedef struct moe_vault_shape {
    uint64_t size;
    size_t page_bytes, state_bytes;
} moe_vault_shape;

static inline size_t moe_content_bytes(const moe_vault_shape *shape, moe_cell_kind kind)
{
    return shape->page_bytes + (kind == MOE_SNAPSHOT ? shape->state_bytes : 0);
}

typedef struct moe_vault moe_vault;

/* What a cell takes of the budget, and how many there can be. */
size_t moe_cell_bytes(const moe_vault_shape *shape, moe_cell_kind kind);
int moe_cell_count(const moe_vault_shape *shape, moe_cell_kind kind);

/* The size and the books. Memory is touched only as cells are filled. */
size_t moe_vault_bytes(const moe_vault_shape *shape);

/*
 * Keeps what `file` holds for this identity, which may be more than a smaller size allows. With a
 * file of 0, or one that cannot be used, it has memory of its own. Returns NULL if that runs out.
 */
moe_vault *moe_vault_open(const moe_vault_shape *shape, int file, const moe_digest *identity);
void moe_vault_close(moe_vault *vault);

/* Gives back the memory of a file that no vault will use. */
void moe_vault_discard(int file);

bool moe_vault_is_lasting(const moe_vault *vault); /* it has the file */
uint64_t moe_vault_used(const moe_vault *vault);
int moe_vault_cells_used(const moe_vault *vault, moe_cell_kind kind);

/* Returns a cell without a label, or -1 if there is no room. */
int32_t moe_vault_take(moe_vault *vault, moe_cell_kind kind);
void moe_vault_free(moe_vault *vault, moe_cell_kind kind, int32_t cell);

/* A freed cell keeps its memory until the other kind needs that, or this is called. */
void moe_vault_cool(moe_vault *vault);

uint8_t *moe_vault_data(const moe_vault *vault, moe_cell_kind kind, int32_t cell);

/* Once the data is whole. A later call may change the label's rank, visit and era. */
void moe_vault_set_label(moe_vault *vault, moe_cell_kind kind, int32_t cell,
                         const moe_label *label);

/* Only cells below this have ever had a label; each has it, or NULL. */
int moe_vault_extent(const moe_vault *vault, moe_cell_kind kind);
const moe_label *moe_vault_label(const moe_vault *vault, moe_cell_kind kind, int32_t cell);

#endif
