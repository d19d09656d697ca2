/* Cases at the shapes of Qwen3.5-35B-A3B, and some of Qwen3-Coder-30B-A3B and Qwen3.5-27B. */
#include "engine/base/numbers.h"
#include "engine/check/cases.h"
#include "kernels/kv.h"

#define WIDTH 2048
#define VOCAB 248320
#define BATCH 512

static void check_attention(const moe_checker *checker, moe_type type, int count, int past)
{
    const moe_type values = moe_kv_values_for(type);
    moe_check_attention(
        checker, &(moe_attention_case){
                     .heads = 16, 2, 256, 64, false, true, true, type, values, {{count, past}}});
}

static void check_packed_attention(const moe_checker *checker, int count, int past)
{
#define CHECK_TYPE(name, type) check_attention(checker, type, count, past);
    MOE_EACH_PACKED_TYPE(CHECK_TYPE)
}

static void check_experts(const moe_checker *checker, int tokens, moe_type up, moe_type down)
{
    moe_check_mlp(checker, &(moe_mlp_case){.tokens = tokens, WIDTH, 512, up, up, down, 256, 8});
}

/* One layer of each kind, but for attention itself. */
static void check_layers(const moe_checker *checker, int tokens)
{
    const moe_project_case products[] = {
        {.tokens = tokens,
         WIDTH,
         {{MOE_Q8_0, 8192}, {MOE_Q8_0, 4096}, {MOE_F32, 32}, {MOE_F32, 32}}},
        {.tokens = tokens, WIDTH, {{MOE_Q8_0, 8192}, {MOE_Q8_0, 512}, {MOE_Q8_0, 512}}},
        {.tokens = tokens, 4096, {{MOE_Q8_0, WIDTH}}},
        {.tokens = tokens, WIDTH, {{MOE_F32, 256}, {MOE_F32, 1}}},
    };
    moe_check_add_norm(checker, tokens, WIDTH, true);
    for (int i = 0; i < MOE_COUNT(products); i++)
        moe_check_project(checker, &products[i]);
    moe_check_deltanet(checker, &(moe_deltanet_case){.key_heads = 16, 32, 128, 4, false, {tokens}});
    moe_check_route(checker, tokens, 256, 8, true);
    moe_check_mlp(
        checker,
        &(moe_mlp_case){.tokens = tokens, WIDTH, 512, MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, .gated = true});
    check_experts(checker, tokens, MOE_Q4_K, MOE_Q5_K);
}

static void check_each_type(const moe_checker *checker, int tokens, int rows)
{
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        moe_check_project(checker, &(moe_project_case){.tokens = tokens, WIDTH, {{type, rows}}});
}

static void check_tower(const moe_checker *checker)
{
    moe_check_tower_rows(checker, BATCH, 1152);
    moe_check_patches(checker, 16, 72, 2052);
}

static void check_ends(const moe_checker *checker)
{
    moe_check_lookup(checker, MOE_Q8_0, BATCH, WIDTH, MOE_LAID_PACKED);
    moe_check_project(checker, &(moe_project_case){.tokens = 1, WIDTH, {{MOE_Q6_K, VOCAB}}});
    moe_check_shortlist(checker, 1, VOCAB);
    moe_check_shortlist(checker, 4, VOCAB);
    moe_check_sift(checker, MOE_Q6_K, 1, VOCAB, 2048);
}

static void check_other_models(const moe_checker *checker, int tokens)
{
    moe_check_mlp(checker, &(moe_mlp_case){.tokens = tokens,
                                           WIDTH,
                                           768,
                                           MOE_Q4_K,
                                           MOE_Q4_K,
                                           MOE_Q6_K,
                                           32,
                                           8,
                                           .chosen = MOE_CHOSEN_PARTLY});
    moe_check_mlp(checker, &(moe_mlp_case){.tokens = tokens,
                                           5120,
                                           17408,
                                           MOE_Q4_K,
                                           MOE_Q4_K,
                                           MOE_Q6_K,
                                           .inputs = MOE_INPUTS_ROUNDED});
    moe_check_deltanet(checker,
                       &(moe_deltanet_case){.key_heads = 16, 48, 128, 4, true, {tokens, 1}, true});
    for (int quantized = 0; quantized < 2; quantized++) {
        const moe_type type = quantized ? MOE_Q8_0 : MOE_F16;
        const moe_attention_case cases[] = {
            {.heads = 32,
             4,
             128,
             128,
             false,
             false,
             true,
             type,
             type,
             {{1, 20001}, {tokens, 900}, {1, 7}}},
            {.heads = 24, 4, 256, 64, false, true, true, type, type, {{tokens, 3001}}},
        };
        for (int i = 0; i < MOE_COUNT(cases); i++)
            moe_check_attention(checker, &cases[i]);
    }
}

static void check_fused_and_sorted(const moe_checker *checker)
{
    moe_mlp_case experts = {.tokens = 1, WIDTH, 512, MOE_Q4_K, MOE_Q4_K, MOE_Q5_K, 32, 8, true};
    experts.manner = MOE_ROUTED_SHARED;
    moe_check_mlp(checker, &experts);
    experts.tokens = BATCH - 3;
    experts.manner = MOE_ROUTED_SORTED;
    moe_check_mlp(checker, &experts);
    moe_check_project(checker,
                      &(moe_project_case){.tokens = 1,
                                          WIDTH,
                                          {{MOE_Q8_0, 8192}, {MOE_Q8_0, 4096}, {MOE_F32, 32}},
                                          .inputs = MOE_INPUTS_ROUNDED,
                                          true});
}

void moe_check_large(const moe_checker *checker)
{
    moe_check_copies(checker, 3 * MOE_GPU_STAGING_BYTES + 4);
    check_ends(checker);
    moe_check_shortlist(checker, MOE_ROW_KINDS, VOCAB);
    check_layers(checker, 1);
    check_layers(checker, 6);
    check_layers(checker, BATCH - 3);
    check_fused_and_sorted(checker);
    check_each_type(checker, 1, 4099);
    check_each_type(checker, 301, 1027);
    check_other_models(checker, 1);
    check_other_models(checker, 77);
    check_attention(checker, MOE_Q8_0, 1, 131071);
    check_attention(checker, MOE_F16, 1, 40000);
    check_attention(checker, MOE_Q8_0, BATCH, 0);
    check_attention(checker, MOE_Q8_0, 40, 33000);
    check_attention(checker, MOE_F16, BATCH - 3, 1500);
    check_packed_attention(checker, 1, 40000);
    check_packed_attention(checker, 77, 3001);
    check_tower(checker);
}

void moe_check_workload(const moe_checker *checker)
{
    check_ends(checker);
    check_tower(checker);
    check_layers(checker, 1);
    check_layers(checker, 4);
    check_layers(checker, 32);
    check_layers(checker, BATCH);
    check_each_type(checker, 1, 8192);
    check_each_type(checker, BATCH, 8192);
    for (int tokens = 8; tokens <= 256; tokens *= 2)
        moe_check_project(checker,
                          &(moe_project_case){.tokens = tokens, WIDTH, {{MOE_Q4_K, 8192}}});
    check_experts(checker, 33, MOE_Q4_K, MOE_Q5_K);
    check_experts(checker, 4 * BATCH, MOE_Q4_K, MOE_Q5_K);
    check_packed_attention(checker, 1, 131072 - 1);
    check_packed_attention(checker, BATCH, 32768 - BATCH);
    for (int quantized = 0; quantized < 2; quantized++) {
        const moe_type type = quantized ? MOE_Q8_0 : MOE_F16;
        for (int context = 512; context <= 131072; context *= 16)
            check_attention(checker, type, 1, context - 1);
        check_attention(checker, type, BATCH, 0);
        check_attention(checker, type, BATCH, 32768 - BATCH);
        check_attention(checker, type, 4, 32768 - 4);
        check_attention(checker, type, 8, 32768 - 8);
        for (int count = 1; count <= BATCH; count *= BATCH) {
            moe_attention_case other = {.heads = 32, 4, 128, 128, false, false, true, type, type};
            other.runs[0].count = count;
            other.runs[0].past = 16384 - count;
            moe_check_attention(checker, &other);
        }
    }
}
