#include "engine/check/self_test.h"

#include <math.h>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/check/cases.h"

/* Kernels change their method with the tokens in a step: one, a few, a tile's worth, or many. */
#define FEW 3
#define CHUNK 34
#define MANY 257
#define FULL_GROUPS 99 /* gives some expert a whole tile */

#define COLS 256
#define ROWS 33
#define EXPERTS 3
#define USED 2
#define LONG_PAST 290 /* enough to be split */
#define SHORT_PAST 31
#define VOCAB 600
#define FILTERS 3

/* The types that a model has in each role, as bits. */
typedef struct census {
    unsigned projected;
    unsigned downs[2][MOE_WEIGHT_TYPES][MOE_WEIGHT_TYPES]; /* [routed][gate][up] */
    bool attention, deltanet;
} census;

_Static_assert(MOE_WEIGHT_TYPES <= 32, "each type needs a bit");

static void count_mlp(census *found, bool routed, const moe_mlp *mlp)
{
    if (mlp && mlp->gate.rows)
        found->downs[routed][mlp->gate.type][mlp->up.type] |= 1U << mlp->down.type;
}

static census take_census(const moe_weights *weights)
{
    census found = {.projected = 1U << weights->head.type};
    for (int i = 0; i < moe_layer_count(weights); i++) {
        const moe_layer *layer = &weights->layers[i];
        const moe_attention_weights *attention = &layer->attention;
        const moe_deltanet_weights *deltanet = &layer->deltanet;
        const moe_matrix *matrices[] = {&attention->query, &attention->key,   &attention->value,
                                        &attention->out,   &deltanet->mixed,  &deltanet->gate,
                                        &deltanet->alpha,  &deltanet->beta,   &deltanet->out,
                                        &layer->router,    &layer->dense_gate};
        for (int j = 0; j < MOE_COUNT(matrices); j++)
            found.projected |= matrices[j]->rows ? 1U << matrices[j]->type : 0;
        count_mlp(&found, false, &layer->dense);
        count_mlp(&found, true, layer->experts);
        found.attention |= layer->mixer == MOE_MIXER_ATTENTION;
        found.deltanet |= layer->mixer == MOE_MIXER_DELTANET;
    }
    return found;
}

static unsigned types_of(const moe_tower *tower)
{
    unsigned found = 1U << tower->embedding.matrix.type | 1U << tower->merge_up.matrix.type |
                     1U << tower->merge_down.matrix.type;
    for (int i = 0; i < tower->block_count; i++) {
        const moe_tower_block *block = &tower->blocks[i];
        found |= 1U << block->mixed.matrix.type | 1U << block->out.matrix.type |
                 1U << block->up.matrix.type | 1U << block->down.matrix.type;
    }
    return found;
}

static int least_cols(moe_type type)
{
    return moe_most(moe_types[type].block_values, 32);
}

static void check_mlps(const moe_checker *checker, const census *found, bool routed, int tokens,
                       moe_routed manner)
{
    for (moe_type gate = 0; gate < MOE_WEIGHT_TYPES; gate++) {
        for (moe_type up = 0; up < MOE_WEIGHT_TYPES; up++) {
            moe_mlp_case shape = {tokens,
                                  moe_most(least_cols(gate), least_cols(up)),
                                  .gate = gate,
                                  .up = up,
                                  .experts = routed ? EXPERTS : 0,
                                  .used = routed ? USED : 0,
                                  .gated = true,
                                  .manner = manner};
            for (shape.down = 0; shape.down < MOE_WEIGHT_TYPES; shape.down++) {
                shape.hidden = least_cols(shape.down);
                if (found->downs[routed][gate][up] >> shape.down & 1)
                    moe_check_mlp(checker, &shape);
            }
        }
    }
}

static void check_products(const moe_checker *checker, const census *found, int tokens,
                           moe_inputs inputs)
{
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        if (found->projected >> type & 1)
            moe_check_project(checker, &(moe_project_case){tokens,
                                                           COLS,
                                                           {{type, ROWS}},
                                                           .inputs = inputs,
                                                           .normed = inputs == MOE_INPUTS_ROUNDED});
}

static void check_dense(const moe_checker *checker, const census *found, int tokens)
{
    check_products(checker, found, tokens, MOE_INPUTS_EXACT);
    check_mlps(checker, found, false, tokens, MOE_ROUTED_ALONE);
}

static void check_mixers(const moe_checker *checker, const moe_self_test_options *options,
                         const census *found, int tokens, int past)
{
    const moe_shape *shape = &options->weights->shape;
    const moe_attention_case attention = {.heads = shape->heads / shape->kv_heads,
                                          .kv_heads = 1,
                                          .head_size = shape->head_size,
                                          .rotary = shape->rotary,
                                          .adjacent_pairs = shape->adjacent_pairs,
                                          .gated = shape->gated_attention,
                                          .normed = true,
                                          .key_type = options->key_type,
                                          .value_type = options->value_type,
                                          .runs = {{tokens, past}}};
    const moe_deltanet_case deltanet = {1,
                                        1,
                                        shape->state_size,
                                        shape->conv_taps,
                                        .counts = {tokens},
                                        .saves = true,
                                        .drafts = true};
    if (found->attention)
        moe_check_attention(checker, &attention);
    if (found->deltanet)
        moe_check_deltanet(checker, &deltanet);
}

static void check_model(const moe_checker *checker, const moe_self_test_options *options)
{
    const moe_shape *shape = &options->weights->shape;
    const moe_tower *tower = options->tower;
    census found = take_census(options->weights);
    if (tower) {
        found.projected |= types_of(tower);
        moe_check_tower_rows(checker, FEW, tower->width);
        moe_check_patches(checker, 1, tower->width / tower->heads, 2 * CHUNK);
    }
    moe_check_lookup(checker, options->weights->embedding.type, 2, COLS, MOE_LAID_PACKED);
    moe_check_add_norm(checker, 2, shape->width, true);
    if (shape->experts)
        moe_check_route(checker, 2, shape->experts, shape->experts_used, shape->renormalize);
    moe_check_replay(checker);
    moe_check_shortlist(checker, FILTERS, VOCAB);
    if (options->weights->trunk)
        moe_check_sift(checker, options->weights->head.type, 1, VOCAB, COLS);

    check_dense(checker, &found, 1);
    check_dense(checker, &found, FEW);
    check_dense(checker, &found, CHUNK);
    if (options->batch > CHUNK) {
        check_dense(checker, &found, MANY);
        check_products(checker, &found, MANY, MOE_INPUTS_EXTREME);
    }
    check_products(checker, &found, 1, MOE_INPUTS_ROUNDED);
    check_mlps(checker, &found, true, 1, MOE_ROUTED_ALONE);
    check_mlps(checker, &found, true, 1, MOE_ROUTED_SHARED);
    check_mlps(checker, &found, true, FEW, MOE_ROUTED_ALONE);
    check_mlps(checker, &found, true, options->batch > CHUNK ? FULL_GROUPS : FEW,
               MOE_ROUTED_SORTED);
    check_mixers(checker, options, &found, 1, LONG_PAST);
    check_mixers(checker, options, &found, CHUNK, SHORT_PAST);
}

typedef struct verdict {
    moe_error *err;
    int status;
} verdict;

static bool still_sound(void *context, const char *name)
{
    (void)name;
    return !((const verdict *)context)->status;
}

static void judge(void *context, const moe_outcome *outcome)
{
    verdict *so_far = context;
    if (outcome->passed)
        return;
    if (isnan(outcome->error))
        so_far->status = moe_fail(so_far->err, MOE_E_SYSTEM, "the self-test could not run %s: %s",
                                  outcome->name, outcome->detail);
    else
        so_far->status = moe_fail(so_far->err, MOE_E_SYSTEM, "the self-test failed at %s: %s",
                                  outcome->name, outcome->detail);
}

static int test_with(const moe_self_test_options *options, moe_variants variants, moe_error *err)
{
    const moe_shape *shape = &options->weights->shape;
    const moe_limits limits = {.tokens = MANY,
                               .inputs = COLS,
                               .hidden = USED * COLS,
                               .experts = moe_most(shape->experts, EXPERTS),
                               .used = moe_most(shape->experts_used, USED),
                               .head_size = shape->head_size,
                               .sifted = 1,
                               .width = COLS,
                               .heads = shape->heads / shape->kv_heads,
                               .kv_heads = 1,
                               .key_heads = 1,
                               .value_heads = 1,
                               .state_size = shape->state_size,
                               .runs = 3,
                               .vocab = VOCAB,
                               .filters = FILTERS};
    moe_gpu_options gpu = options->gpu;
    gpu.arena = 0;
    gpu.variants = variants;
    if (variants.expanded_tokens > MANY && variants.expanded_tokens <= options->batch)
        gpu.variants.expanded_tokens = MANY;
    moe_gpu_error why = {0};
    moe_device *device = options->library->open(&gpu, &limits, &why);
    if (!device) {
        moe_fail(err, MOE_E_SYSTEM, "%s", why.message);
        return why.out_of_memory ? MOE_SELF_TEST_NO_ROOM : MOE_SELF_TEST_LOST;
    }

    verdict so_far = {err, 0};
    check_model(
        &(moe_checker){options->library, gpu, device, 1, .wanted = still_sound, judge, &so_far},
        options);
    if (so_far.status && device->ops->wait(device))
        so_far.status = MOE_SELF_TEST_LOST;
    device->ops->close(device);
    return so_far.status;
}

int moe_self_test(moe_self_test_options *options, moe_error *err)
{
    const moe_variants wanted = options->gpu.variants;
    const int status = test_with(options, wanted, err);
    if (status != -1)
        return status;

    moe_variants sound = wanted;
    sound.without = MOE_ALL_VARIANTS;
    const int plain = test_with(options, sound, err);
    if (plain)
        return plain;
    MOE_EACH_VARIANT (variant) {
        moe_variants tried = sound;
        moe_error why;
        tried.without &= ~variant | wanted.without;
        const int result = tried.without == sound.without ? 0 : test_with(options, tried, &why);
        if (result < -1) {
            *err = why;
            return result;
        }
        if (result)
            options->dropped(options->context, variant, why.message);
        else
            sound = tried;
    }
    options->gpu.variants = sound;
    /* A card that is wrong only now and then cannot be trusted with any variant. */
    return sound.without == (wanted.without & MOE_ALL_VARIANTS) ? -1 : 0;
}
