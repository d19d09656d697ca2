/* The tensors of a converted file, each as a recipe over the bound weights of a folder. */
#ifndef MOECTL_GGUF_TENSORS_H
#define MOECTL_GGUF_TENSORS_H

#include "engine/model/geometry.h"
#include "engine/model/names.h"

/*
 * From index `first` on, the source holds `groups` groups of `members` units, over and over. The
 * result holds the first member of every group, then the second, and so on. Zeroed, it is no
 * change.
 */
typedef struct interleaving {
    int first, unit, groups, members;
} interleaving;

typedef struct recipe {
    moe_name name;
    moe_type type; /* of the result */
    int rank;
    moe_matrix source;       /* with rank 3, of the first expert */
    const moe_mlp *experts;  /* with rank 3 */
    int expert_count, which; /* 0 for their gates, 1 for up and 2 for down */
    bool transposed;         /* the source is floats by column */
    interleaving row_order, column_order;
} recipe;

typedef struct recipes {
    recipe *items;
    int count;
    float rope_divisors[MOE_MAX_HEAD / 2];
} recipes;

/* `type` is for the large matrices. The list must not move; free() its items. */
int recipes_make(recipes *list, const moe_weights *weights, const moe_geometry *geometry,
                 moe_type type, moe_error *err);

/* Over all its experts. */
size_t recipe_rows(const recipe *tensor);

/* Writes one row of the result. `scratch` is as long as `out`: source.cols. */
void recipe_read_row(const recipe *tensor, size_t row, float *out, float *scratch);

#endif
