/* The choice among variants, on cards that are only formulas for their times. */
#include <limits.h>

#include "engine/check/tuning.h"
#include "tests/support/checks.h"

/* Microseconds: for each token, unless it says otherwise. */
typedef struct card {
    double dp4a, byte_tensors, floats, half_tensors;
    double expanding; /* for the matrix */
    double tile;      /* the least that tiles take */
    double by_rows;   /* for each eight tokens */
    double attention; /* on tensor cores, as a share of the time without */
    double probe;     /* in all */
    int failing_call;
} card;

static int calls;

static double time_of(void *context, moe_timed what, int tokens, const moe_variants *variants)
{
    const card *c = context;
    const unsigned on = variants->with & ~variants->without;
    double time;
    if (what == MOE_TIMED_PROBE)
        time = c->probe;
    else if (what == MOE_TIMED_ATTENTION)
        time = on & MOE_TENSOR_ATTENTION ? c->attention : 1;
    else if (what == MOE_TIMED_HALVES)
        time = tokens * (on & MOE_HALF_TENSORS ? c->half_tensors : c->floats);
    else if (tokens <= variants->matvec_tokens)
        time = c->by_rows * tokens / 8;
    else if (on & MOE_HALF_TENSORS && tokens >= variants->expanded_tokens)
        time = c->expanding + tokens * c->half_tensors;
    else
        time = fmax(c->tile, tokens * (on & MOE_BYTE_TENSORS ? c->byte_tensors : c->dp4a));
    return ++calls == c->failing_call ? NAN : time * 1e-6;
}

static const card with_tensor_cores = {2, 1, 3, 0.5, 100, 100, 30, 0.4, 60, 0};

static moe_variants choose(card timed, unsigned without)
{
    moe_variants chosen = {.without = without};
    calls = 0;
    assert_true(moe_choose_variants(time_of, &timed, &chosen));
    assert_in_range(calls, 1, 28);
    return chosen;
}

TEST(tensor_cores_that_are_only_imitated_are_not_used)
{
    const moe_variants chosen = choose((card){2, 5, 3, 20, 100, 70, 30, 3, 100, 0}, 0);
    assert_int_equal(chosen.without, MOE_TENSOR_VARIANTS);
    assert_int_equal(chosen.matvec_tokens, 16);
    assert_string_equal(moe_describe_variants(&chosen).text,
                        "fusion, graphs, tiles from 17 tokens");
}

TEST(each_threshold_is_where_the_times_cross)
{
    card timed = with_tensor_cores;
    moe_variants chosen = choose(timed, 0);
    assert_int_equal(chosen.with & ~chosen.without, MOE_ALL_VARIANTS);
    assert_int_equal(chosen.expanded_tokens, 256);
    assert_int_equal(chosen.matvec_tokens, 24);

    timed.expanding = 10;
    timed.by_rows = 1;
    chosen = choose(timed, 0);
    assert_int_equal(chosen.expanded_tokens, 64);
    assert_int_equal(chosen.matvec_tokens, 32);

    timed.byte_tensors = 0.45;
    timed.by_rows = 99;
    chosen = choose(timed, 0);
    assert_int_equal(chosen.expanded_tokens, INT_MAX);
    assert_int_equal(chosen.matvec_tokens, 8);
    assert_int_equal(chosen.without, 0);
}

TEST(what_was_turned_off_stays_off)
{
    const moe_variants chosen = choose(with_tensor_cores, MOE_BYTE_TENSORS | MOE_GRAPHS);
    assert_int_equal(chosen.without, MOE_BYTE_TENSORS | MOE_GRAPHS);
    assert_int_equal(chosen.expanded_tokens, 128);
}

TEST(a_busy_or_failing_card_keeps_its_guesses)
{
    for (int call = 0; call < 8; call++) {
        card timed = with_tensor_cores;
        moe_variants chosen = {0};
        timed.failing_call = call;
        timed.probe *= call ? 1 : 100;
        calls = 0;
        assert_false(moe_choose_variants(time_of, &timed, &chosen));
        assert_memory_equal(&chosen, &(moe_variants){0}, sizeof(chosen));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensor_cores_that_are_only_imitated_are_not_used),
        cmocka_unit_test(each_threshold_is_where_the_times_cross),
        cmocka_unit_test(what_was_turned_off_stays_off),
        cmocka_unit_test(a_busy_or_failing_card_keeps_its_guesses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
