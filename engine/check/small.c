/* The ragged cases. Widths in tokens lie on both sides of where kernels change their method. */
#include "engine/base/numbers.h"
#include "engine/check/cases.h"

/* A whole number of the type's blocks, and no multiple of much else. */
static int ragged(moe_type type, int about)
{
    const int block = moe_types[type].block_values;
    return (about / block | 1) * block;
}

static void check_rows(const moe_checker *checker)
{
    moe_check_copies(checker, 1004);
    moe_check_copies(checker, MOE_GPU_STAGING_BYTES * 5 / 8 + 4);
    moe_check_replay(checker);
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++) {
        moe_check_lookup(checker, type, 1, 512, MOE_LAID_PACKED);
        moe_check_lookup(checker, type, 5, ragged(type, 1300), MOE_LAID_ODD);
        moe_check_sift(checker, type, 2, 93, ragged(type, 300));
    }
    moe_check_sift(checker, MOE_Q8_0, 1, MOE_MOST_LOTS * 9 + 5, 32);
    moe_check_sift(checker, MOE_Q6_K, 1, 5, 2304);
    moe_check_add_norm(checker, 1, 2048, true);
    moe_check_add_norm(checker, 3, 7, false);
    moe_check_add_norm(checker, 5, 1301, true);
    moe_check_add_norm(checker, 2, 5124, false);
    moe_check_add_norm(checker, 2, 5124, true);
    moe_check_route(checker, 1, 256, 8, true);
    moe_check_route(checker, 9, 256, 8, true);
    moe_check_route(checker, 6, 5, 5, false);
    moe_check_route(checker, 7, 37, 1, true);
    moe_check_route(checker, 6, 300, 35, false);
    moe_check_shortlist(checker, 1, 1000);
    moe_check_shortlist(checker, MOE_ROW_KINDS, 45);
    moe_check_shortlist(checker, MOE_ROW_KINDS, 3001);
    moe_check_shortlist(checker, 6, 70001);
    moe_check_shortlist(checker, MOE_ROW_KINDS, MOE_SHORTLIST + 1); /* ties just fill the list */
    moe_check_shortlist(checker, MOE_ROW_KINDS, MOE_SHORTLIST + 2);
}

static void check_products(const moe_checker *checker, moe_type type)
{
    const int cols = ragged(type, 300), wide = ragged(type, 1300);
    const moe_project_case cases[] = {
        {.tokens = 1, 2048, {{type, 9}}},
        {.tokens = 1, wide, {{type, 37}}, MOE_LAID_PADDED, MOE_INPUTS_ROUNDED},
        {.tokens = 2, ragged(type, 600), {{type, 33}, {type, 1}}, MOE_LAID_EVEN},
        {.tokens = 3, cols, {{type, 35}}, MOE_LAID_ODD},
        {.tokens = 4, 512, {{type, 34}}},
        {.tokens = 7, cols, {{type, 33}}, .inputs = MOE_INPUTS_EXTREME},
        {.tokens = 13, 512, {{type, 40}}, MOE_LAID_PADDED},
        {.tokens = 35, cols, {{type, 33}}, MOE_LAID_ODD, MOE_INPUTS_EXTREME},
        {.tokens = 33, ragged(type, 600), {{type, 19}}, MOE_LAID_EVEN},
        {.tokens = 259, 256, {{type, 21}}},
        {.tokens = 17, 256, {{type, 133}}, .inputs = MOE_INPUTS_ROUNDED},
        {.tokens = 1, 1280, {{type, 70}}, .inputs = MOE_INPUTS_ROUNDED, true},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++)
        moe_check_project(checker, &cases[i]);
}

/* Coded types share all but their unpacking, which each kernel and each alignment must meet. */
static void check_coded(const moe_checker *checker, moe_type type)
{
    const int cols = ragged(type, 600), least = ragged(type, 32);
    moe_check_project(checker, &(moe_project_case){.tokens = 1, cols, {{type, 9}}, MOE_LAID_ODD});
    moe_check_project(checker, &(moe_project_case){.tokens = 3, 512, {{type, 7}}});
    moe_check_project(checker,
                      &(moe_project_case){.tokens = 19, cols, {{type, 21}}, MOE_LAID_EVEN});
    moe_check_mlp(checker, &(moe_mlp_case){.tokens = 1, 32, least, MOE_Q8_0, MOE_Q8_0, type, 3, 2});
}

/* One of each family that shares kernels, and the one with a plane, take all cases. */
static bool stands_for_others(moe_type type)
{
    return !moe_is_coded(type) || type == MOE_Q5_1 || type == MOE_Q2_K || type == MOE_MXFP4 ||
           type == MOE_E2M1;
}

static void check_mixed_products(const moe_checker *checker)
{
    static const int widths[] = {1, 5, 37};
    for (int i = 0; i < MOE_COUNT(widths); i++)
        moe_check_project(checker, &(moe_project_case){.tokens = widths[i],
                                                       512,
                                                       {{MOE_Q4_K, 33},
                                                        {MOE_F32, 3},
                                                        {MOE_Q6_K, 18},
                                                        {MOE_Q8_0, 7},
                                                        {MOE_Q4_K, 5},
                                                        {MOE_BF16, 2}}});
}

/* Each is the smallest that takes one of the CUDA products' less common ways. */
static const moe_project_case rare_products[] = {
    {.tokens = 1, 32, {{MOE_Q8_0, 49301}, {MOE_F16, 131}}}, /* a block takes several turns */
    {.tokens = 1, 4448, {{MOE_Q4_0, 5}}},                   /* it quantizes in two rounds */
    {.tokens = 1, 53248, {{MOE_Q4_K, 2}}},                  /* the token outgrows shared memory */
    {.tokens = 1, 96, {{MOE_Q8_0, 300}, {MOE_F32, 5}}, .inputs = MOE_INPUTS_ROUNDED, true},
    {.tokens = 1, 40, {{MOE_F16, 9}}, .inputs = MOE_INPUTS_ROUNDED, true},
    {.tokens = 1,
     13312,
     {{MOE_Q8_0, 2}},
     .inputs = MOE_INPUTS_ROUNDED,
     true}, /* too long to fuse */
    {.tokens = 8, 32, {{MOE_Q8_0, 131}}},
    {.tokens = 257,
     32,
     {{MOE_Q8_0, 37}, {MOE_BF16, 5}, {MOE_F16, 6}},
     .inputs = MOE_INPUTS_EXTREME},
    {.tokens = 256, 256, {{MOE_Q4_K, 3}, {MOE_Q5_K, 3}, {MOE_Q6_K, 3}}, MOE_LAID_ODD},
    {.tokens = 40, 544, {{MOE_F16, 260}}, MOE_LAID_EVEN}, /* slices of whole tiles */
    {.tokens = 40, 544, {{MOE_E4M3, 260}}},               /* each with scales of its own */
};

static void check_mlps(const moe_checker *checker, moe_type type)
{
    const int width = ragged(type, 96), hidden = ragged(type, 32);
    const moe_mlp_case cases[] = {
        {.tokens = 1, 256, 256, type, type, type, .gated = true},
        {.tokens = 2,
         width,
         hidden,
         type,
         type,
         type,
         .layout = MOE_LAID_ODD,
         .inputs = MOE_INPUTS_ROUNDED},
        {.tokens = 19,
         width,
         hidden,
         type,
         type,
         type,
         .gated = true,
         .inputs = MOE_INPUTS_EXTREME},
        {.tokens = 1, width, hidden, type, type, type, 5, 2},
        {.tokens = 3,
         width,
         hidden,
         type,
         type,
         type,
         3,
         2,
         .chosen = MOE_CHOSEN_PARTLY,
         MOE_LAID_EVEN},
        {.tokens = 18, width, hidden, type, type, type, 2, 1, .inputs = MOE_INPUTS_ROUNDED},
        {.tokens = 1, 256, 256, type, type, type, 5, 2, true, .manner = MOE_ROUTED_SHARED},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++)
        moe_check_mlp(checker, &cases[i]);
}

static const moe_mlp_case mixed_mlps[] = {
    {.tokens = 1, 512, 256, MOE_Q4_K, MOE_Q4_K, MOE_Q6_K, 6, 3},
    {.tokens = 1, 256, 96, MOE_Q4_K, MOE_Q5_K, MOE_Q8_0},
    {.tokens = 5, 256, 64, MOE_Q6_K, MOE_F16, MOE_Q4_0, .inputs = MOE_INPUTS_EXTREME},
    {.tokens = 33, 64, 96, MOE_Q8_0, MOE_Q4_0, MOE_BF16, .gated = true, .layout = MOE_LAID_PADDED},
    {.tokens = 257,
     64,
     32,
     MOE_Q8_0,
     MOE_Q4_0,
     MOE_Q8_0,
     .gated = true,
     .inputs = MOE_INPUTS_EXTREME},
    {.tokens = 2, 256, 32, MOE_Q5_K, MOE_Q4_K, MOE_Q4_0, 4, 2},
    {.tokens = 1, 64, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 256, 8},
    {.tokens = 2, 64, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 4, 2, .chosen = MOE_CHOSEN_ELSEWHERE},
    {.tokens = 40, 64, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 4, 2, .chosen = MOE_CHOSEN_ELSEWHERE},
    {.tokens = 37,
     64,
     32,
     MOE_Q8_0,
     MOE_Q4_0,
     MOE_Q8_0,
     11,
     3,
     .chosen = MOE_CHOSEN_PARTLY,
     MOE_LAID_ODD},
    {.tokens = 70, 96, 32, MOE_Q4_0, MOE_Q4_0, MOE_Q8_0, 5, 2, .chosen = MOE_CHOSEN_ALIKE},
    {.tokens = 21, 32, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 300, 2, .inputs = MOE_INPUTS_EXTREME},
    {.tokens = 256,
     32,
     32,
     MOE_Q8_0,
     MOE_Q4_0,
     MOE_Q8_0,
     .gated = true,
     .inputs = MOE_INPUTS_EXTREME},
    {.tokens = 11, 64, 32, MOE_Q8_0, MOE_Q4_0, MOE_F32, .gated = true},
    {.tokens = 2, 32, 32, MOE_F16, MOE_Q8_0, MOE_BF16, 80, 37, .chosen = MOE_CHOSEN_PARTLY},
    {.tokens = 67, 40, 24, MOE_F16, MOE_F32, MOE_BF16, 7, 2, .chosen = MOE_CHOSEN_PARTLY},
    {.tokens = 1,
     64,
     32,
     MOE_Q8_0,
     MOE_Q4_0,
     MOE_Q8_0,
     12,
     8,
     .chosen = MOE_CHOSEN_ABSENT,
     .manner = MOE_ROUTED_SHARED},
    {.tokens = 2, 64, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 9, 4, .chosen = MOE_CHOSEN_ABSENT},
    {.tokens = 23, 64, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 9, 4, .chosen = MOE_CHOSEN_ABSENT},
    {.tokens = 99, 256, 32, MOE_Q4_K, MOE_Q4_K, MOE_Q8_0, 4, 3, .manner = MOE_ROUTED_SORTED},
    {.tokens = 5, 64, 32, MOE_F16, MOE_Q4_0, MOE_F32, 17, 2, .manner = MOE_ROUTED_SORTED},
    /* Each has more of something than one block takes at once: rows, rows again, and choices. */
    {.tokens = 31, 160, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 32, 1, .layout = MOE_LAID_PADDED},
    {.tokens = 3, 288, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 2, 1},
    {.tokens = 3, 288, 32, MOE_E2M1, MOE_E4M3, MOE_E4M3, 2, 1},
    {.tokens = 131, 64, 32, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, 5, 4},
};

static void check_attention(const moe_checker *checker, moe_type keys, moe_type values)
{
    const moe_attention_case cases[] = {
        {.heads = 8, 1, 256, 64, false, true, true, keys, values, {{1, 70}}},
        {.heads = 4,
         2,
         128,
         128,
         false,
         false,
         true,
         keys,
         values,
         {{1, 0}, {1, 31}, {1, 32}, {1, 150}}},
        {.heads = 3, 1, 64, 64, true, false, false, keys, values, {{1, 700}, {2, 5}}, 3000},
        {.heads = 2, 2, 32, 8, true, true, false, keys, values, {{70, 0}}},
        {.heads = 6,
         2,
         64,
         32,
         false,
         false,
         true,
         keys,
         values,
         {{1, 40}, {19, 45}, {1, 3}, {5, 0}}},
        {.heads = 4, 1, 256, 64, false, true, true, keys, values, {{9, 28}}},
        {.heads = 2, 1, 128, 128, false, false, true, keys, values, {{17, 20}}},
    };
    const moe_attention_case unusual[] = {
        {.heads = 1, 1, 512, 2, false, false, true, keys, values, {{1, 33}}},
        {.heads = 2, 1, 512, 512, false, true, false, keys, values, {{9, 25}}},
        {.heads = 5, 1, 96, 48, true, false, true, keys, values, {{1, 65}, {7, 30}}},
        {.heads = 20, 1, 32, 32, false, false, false, keys, values, {{1, 100}}},
        {.heads = 7, 1, 160, 40, false, true, true, keys, values, {{1, 40}}},
        {.heads = 1, 1, 32, 32, false, false, true, keys, values, {{18, 600}}},
        /* However many splits a card takes, each has several steps of keys. */
        {.heads = 1, 1, 32, 32, false, false, true, keys, values, {{1, 4200}}},
        {.heads = 2, 1, 32, 32, false, false, true, keys, values, {{17, 16400}}},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++)
        moe_check_attention(checker, &cases[i]);
    for (int i = 0; keys == values && i < MOE_COUNT(unusual); i++)
        moe_check_attention(checker, &unusual[i]);
}

/* Each packed type as keys and as values, and beside F16 and Q8_0, in decode and in prefill. */
static const moe_attention_case packed_attentions[] = {
    {.heads = 8, 1, 256, 64, false, true, true, MOE_TBQ4, MOE_TBQ4, {{1, 70}}},
    {.heads = 4, 1, 256, 64, false, true, true, MOE_TBQP3, MOE_TBQ3, {{9, 28}, {1, 40}}},
    {.heads = 2, 1, 128, 128, false, false, true, MOE_Q4_0, MOE_FP8, {{17, 20}, {1, 33}}},
    {.heads = 5, 1, 96, 48, true, false, true, MOE_FP8, MOE_Q4_0, {{1, 65}, {7, 30}}},
    {.heads = 3, 1, 64, 64, true, false, false, MOE_TBQ3, MOE_F16, {{1, 300}, {11, 5}}},
    {.heads = 4, 2, 32, 8, true, true, false, MOE_TBQ4, MOE_Q8_0, {{17, 0}, {1, 31}}},
    {.heads = 7, 1, 160, 40, false, true, true, MOE_F16, MOE_TBQ4, {{1, 40}, {5, 2}}},
    {.heads = 6, 1, 64, 32, false, true, true, MOE_Q8_0, MOE_TBQ3, {{1, 32}, {6, 130}}},
    {.heads = 1, 1, 512, 2, false, false, true, MOE_FP8, MOE_FP8, {{1, 33}}},
};

static const moe_deltanet_case deltanets[] = {
    {.key_heads = 1, 2, 128, 4, false, {1}},
    {.key_heads = 1, 1, 128, 4, true, {19}, true},
    {.key_heads = 2, 4, 32, 4, true, {1, 1, 1}, true},
    {.key_heads = 2, 6, 32, 4, false, {2, 37, 1, 9}, true},
    {.key_heads = 1, 3, 64, 2, true, {70}},
    {.key_heads = 1, 1, 96, 8, false, {3, 10}, true},
    {.key_heads = 1, 1, 32, 1, false, {5}, true},
    {.key_heads = 1, 1, 256, 3, false, {2}},
    {.key_heads = 1, 1, 512, 4, false, {1}},
    {.key_heads = 1, 2, 128, 4, false, {4}, .drafts = true},
    {.key_heads = 2, 6, 32, 4, true, {5, 1, 7, 3, 2}, true, true},
    {.key_heads = 1, 1, 256, 2, false, {2, 4, 6}, .drafts = true},
};

/* More than a warp has lanes. */
static void check_many_runs(const moe_checker *checker)
{
    moe_attention_case attention = {.heads = 2, 1, 32, 32, false, false, true, MOE_F16, MOE_Q8_0};
    moe_deltanet_case deltanet = {.key_heads = 1, 1, 32, 4};
    for (int i = 0; i < MOE_CASE_RUNS; i++) {
        attention.runs[i] = (moe_case_run){i == MOE_CASE_RUNS - 1 ? 17 : 1, i};
        deltanet.counts[i] = 1 + i % 2;
    }
    moe_check_attention(checker, &attention);
    moe_check_deltanet(checker, &deltanet);
}

void moe_check_small(const moe_checker *checker)
{
    check_rows(checker);
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        (stands_for_others(type) ? check_products : check_coded)(checker, type);
    check_mixed_products(checker);
    for (int i = 0; i < MOE_COUNT(rare_products); i++)
        moe_check_project(checker, &rare_products[i]);
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        if (stands_for_others(type))
            check_mlps(checker, type);
    for (int i = 0; i < MOE_COUNT(mixed_mlps); i++)
        moe_check_mlp(checker, &mixed_mlps[i]);
    for (int both = 0; both < 4; both++)
        check_attention(checker, both / 2 ? MOE_Q8_0 : MOE_F16, both % 2 ? MOE_Q8_0 : MOE_F16);
    for (int i = 0; i < MOE_COUNT(packed_attentions); i++)
        moe_check_attention(checker, &packed_attentions[i]);
    for (int i = 0; i < MOE_COUNT(deltanets); i++)
        moe_check_deltanet(checker, &deltanets[i]);
    check_many_runs(checker);
    moe_check_tower_rows(checker, 9, 1301);
    moe_check_tower_rows(checker, 1, 24);
    moe_check_patches(checker, 2, 72, 164);
    moe_check_patches(checker, 3, 12, 4);
    moe_check_patches(checker, 1, 64, 68);
    for (moe_placing placing = MOE_PLACED_WHOLE; placing <= MOE_PLACED_LAST_LAYER; placing++)
        moe_check_model(checker, MOE_MODEL_F32, placing);
    moe_check_model(checker, MOE_MODEL_DRAFTING, MOE_PLACED_WHOLE);
    moe_check_model(checker, MOE_MODEL_DRAFTING, MOE_PLACED_CPU_KV);
    moe_check_model(checker, MOE_MODEL_DRAFTING, MOE_PLACED_OFFLOADED);
    moe_check_model(checker, MOE_MODEL_QUANTIZED, MOE_PLACED_WHOLE);
    moe_check_model(checker, MOE_MODEL_QUANTIZED, MOE_PLACED_HYBRID);
    moe_check_model(checker, MOE_MODEL_QUANTIZED, MOE_PLACED_OFFLOADED);
}
