/* Sharing a layer's experts between the CPU and the GPU, at the 35B's sizes. */
#include "engine/model/offload/split.h"
#include "tests/support/checks.h"

#define EXPERTS 256
#define BYTES 1.9e6
#define WEIGHTS (3.0 * 512 * 2048)

static int counts[EXPERTS];

/* The busiest expert has about 20 times the mean. */
static moe_layer_work layer_of(int tokens)
{
    moe_layer_work work = {BYTES, WEIGHTS, 8192.0 * tokens, 16, .counts = counts};
    while (work.count < EXPERTS &&
           (counts[work.count] = (int)lround(tokens * 0.62 / pow(work.count + 1, 0.7))))
        work.count++;
    return work;
}

static double cpu_alone(const moe_rates *rates, const moe_layer_work *work, int from)
{
    double time = 0;
    for (int i = from; i < work->count; i++)
        time += fmax(BYTES / rates->read, counts[i] * WEIGHTS / rates->cpu_multiplies);
    return time;
}

TEST(the_cpu_takes_what_it_can_finish_while_the_bus_is_busy)
{
    moe_rates rates = moe_usual_rates;
    rates.sent = 6e9;
    rates.gpu_multiplies = 2e13;
    const moe_layer_work work = layer_of(2048);
    const moe_sharing shared = moe_split(&rates, &work);
    const double bus = shared.sent * BYTES / rates.sent;
    const double cpu = shared.sent * BYTES / rates.staged + cpu_alone(&rates, &work, shared.sent);
    assert_in_range(shared.sent, 100, EXPERTS - 40);
    assert_near(cpu / bus, 1, 0.1);
    assert_true(shared.seconds >= fmax(bus, cpu));
    assert_true(shared.seconds < 0.85 * EXPERTS * BYTES / rates.sent);
}

TEST(wider_steps_and_faster_buses_send_more)
{
    int last = 0;
    for (int tokens = 32; tokens <= 2048; tokens *= 2) {
        const moe_layer_work work = layer_of(tokens);
        moe_rates slow = moe_usual_rates;
        slow.sent /= 8;
        const moe_sharing shared = moe_split(&moe_usual_rates, &work);
        assert_true(shared.sent >= last);
        assert_true(moe_split(&slow, &work).sent <= shared.sent);
        assert_true(moe_split(&slow, &work).seconds <=
                    cpu_alone(&slow, &work, 0) + 2 * work.row_bytes / slow.staged + 1e-9);
        last = shared.sent;
    }
    assert_true(last > EXPERTS * 3 / 4);

    /* Once the card's arithmetic is the limit, the CPU relieves that instead. */
    const moe_layer_work widest = layer_of(8192);
    assert_in_range(moe_split(&moe_usual_rates, &widest).sent, EXPERTS * 3 / 4, last - 1);
}

TEST(a_share_that_is_not_worth_its_rows_is_not_given_to_the_cpu)
{
    moe_rates rates = {40e9, 25e9, 30e9, 50e9, 5e13};
    const moe_layer_work work = layer_of(8192);
    assert_int_equal(moe_split(&rates, &work).sent, EXPERTS);
    rates.sent = 1;
    assert_int_equal(moe_split(&rates, &work).sent, 0);
    assert_int_equal(moe_split(&rates, &(moe_layer_work){BYTES, WEIGHTS, .certain = 9}).sent, 0);
}

TEST(the_switch_point_follows_the_rates)
{
    moe_rates rates = moe_usual_rates;
    const int usual = moe_switch_point(&rates, BYTES, WEIGHTS);
    assert_in_range(usual, 64, 128);
    rates.sent /= 4;
    assert_in_range(moe_switch_point(&rates, BYTES, WEIGHTS), 4 * usual, 4 * usual + 4);
    rates.cpu_multiplies /= 100;
    assert_int_equal(moe_switch_point(&rates, BYTES, WEIGHTS), MOE_NARROW_TOKENS + 1);
    rates.sent = 1e-9;
    assert_true(moe_switch_point(&rates, BYTES, WEIGHTS) > 1 << 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_takes_what_it_can_finish_while_the_bus_is_busy),
        cmocka_unit_test(wider_steps_and_faster_buses_send_more),
        cmocka_unit_test(a_share_that_is_not_worth_its_rows_is_not_given_to_the_cpu),
        cmocka_unit_test(the_switch_point_follows_the_rates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
