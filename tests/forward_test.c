/* What the forward pass refuses of its caller, and that a refusal leaves it usable. */
#include "engine/check/stand_in.h"
#include "engine/model/forward.h"
#include "tests/support/checks.h"

#define VOCAB 64

static moe_stand_in model;
static moe_forward *forward;

static const int32_t tokens[] = {1, 2, 3, 4, 5}, pages[] = {1, 0};
static const moe_chunk good = {.tokens = tokens, .count = 2, .pages = pages, .outputs = 2};

static int start(void **state)
{
    const moe_capacity capacity = {.tokens = 4,
                                   .runs = 2,
                                   .outputs = 3,
                                   .pages = 2,
                                   .slots = 2,
                                   .key_type = MOE_F16,
                                   .value_type = MOE_F16,
                                   .cpu = {moe_cpu_best_tier(), 1, 1}};
    moe_recipe recipe = moe_recipe_35b;
    recipe.shape.layers = recipe.attention_interval = 2;
    recipe.shape.width = recipe.hidden = 256;
    recipe.shape.vocab = VOCAB;
    recipe.shape.heads = recipe.shape.key_heads = recipe.shape.value_heads = 2;
    recipe.shape.experts = recipe.shape.experts_used;
    moe_error err;
    (void)state;
    return moe_stand_in_make(&model, &recipe, 1) ||
           !(forward = moe_forward_new(&model.weights, &capacity, NULL, &err));
}

static int stop(void **state)
{
    (void)state;
    moe_forward_free(forward);
    moe_stand_in_free(&model);
    return 0;
}

static void assert_refused(const moe_chunk *chunks, int count, const char *cause)
{
    float before[2 * VOCAB];
    moe_error err;
    memcpy(before, moe_forward_step(forward, &good, 1, &err), sizeof(before));
    assert_null(moe_forward_step(forward, chunks, count, &err));
    assert_contains(err.message, cause);
    assert_false(moe_forward_is_lost(forward));
    assert_memory_equal(moe_forward_step(forward, &good, 1, &err), before, sizeof(before));
}

TEST(a_step_beyond_the_capacity_is_refused)
{
    moe_chunk bad[] = {good, good, good, good, good};
    bad[0].count = 5;
    bad[1].past = 2 * MOE_PAGE_TOKENS - 1;
    bad[2].slot = 2;
    bad[3].count = bad[3].outputs = 4;
    bad[4].save_count = 3;
    for (int i = 0; i < 5; i++)
        assert_refused(&bad[i], 1, "larger than the engine was planned for");
    assert_refused(bad, 3, "has 3 sequences, not 1 to 2");
}

TEST(sequences_may_not_share_a_slot)
{
    moe_chunk both[] = {good, good};
    both[1].outputs = 1;
    assert_refused(both, 2, "share slot 0");
}

TEST(only_the_steps_own_rows_can_be_fetched)
{
    moe_error err;
    const float *rows = moe_forward_step(forward, &good, 1, &err);
    assert_ptr_equal(moe_forward_logits(forward, 1, 1, &err), rows + VOCAB);
    assert_null(moe_forward_logits(forward, -1, 1, &err));
    assert_null(moe_forward_logits(forward, 1, 2, &err));
    assert_string_equal(err.message, "a step with 2 rows of logits has no 2 from row 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_beyond_the_capacity_is_refused),
        cmocka_unit_test(sequences_may_not_share_a_slot),
        cmocka_unit_test(only_the_steps_own_rows_can_be_fetched),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
