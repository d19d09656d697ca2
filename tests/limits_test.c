/* Buckets, lines and pacing on a made-up clock, and the ledger among processes that get killed. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ngx_moe_module/ngx_http_moe_ledger.h"
#include "tests/support/checks.h"

#define DELAYED NGX_HTTP_MOE_TICKET_DELAYED
#define QUEUED NGX_HTTP_MOE_TICKET_QUEUED
#define RUNNING NGX_HTTP_MOE_TICKET_RUNNING
#define REFUSED NGX_HTTP_MOE_TICKET_REFUSED

#define MINUTE 60
#define DAY 86400

typedef ngx_http_moe_bucket_t bucket;
typedef ngx_http_moe_terms_t terms;
typedef ngx_http_moe_ticket_t ticket;

static ngx_http_moe_ledger_t *ledger;
static int owner;
static uint64_t now;

/* Old ledgers stay mapped, because this process holds a mutex in each. */
static void start(void)
{
    ledger = ngx_http_moe_ledger_new();
    assert_non_null(ledger);
    owner = ngx_http_moe_ledger_join(ledger);
    now = 1000000;
}

static terms key(const char *name, moe_quota quota)
{
    terms made = {.own.len = (uint16_t)strlen(name), .of_key = quota, .delay = quota.delay_ms};
    memcpy(made.own.name, name, made.own.len);
    return made;
}

static terms address(uint32_t number, moe_quota quota)
{
    terms made = {.local = {.scope = 1, .is_address = 1, .len = 4}, .of_location = quota};
    memcpy(made.local.name, &number, sizeof(number));
    return made;
}

static ticket *enter(terms asked)
{
    ngx_http_moe_ledger_lock(ledger);
    ticket *made = ngx_http_moe_ticket_enter(ledger, owner, &asked, now);
    ngx_http_moe_ledger_unlock(ledger);
    return made;
}

static void leave(ticket *done)
{
    ngx_http_moe_ledger_lock(ledger);
    ngx_http_moe_ticket_leave(ledger, done, now);
    ngx_http_moe_ledger_unlock(ledger);
}

static void pass(uint64_t ms, ticket *waiting)
{
    now += ms;
    ngx_http_moe_ledger_lock(ledger);
    ngx_http_moe_ticket_poll(ledger, waiting, now);
    ngx_http_moe_ledger_unlock(ledger);
}

static bool admits(terms asked)
{
    ticket *made = enter(asked);
    const bool running = made->state == RUNNING;
    leave(made);
    return running;
}

static void charge(ticket *running, uint64_t completion)
{
    ngx_http_moe_ticket_charge(running, &(moe_usage){.completion_tokens = (uint32_t)completion},
                               now);
}

static bucket bucket_of(uint64_t amount, uint32_t period, int64_t spent)
{
    bucket made = {0};
    ngx_http_moe_bucket_set(&made, (moe_rate){amount, period}, 0);
    ngx_http_moe_bucket_spend(&made, spent, 0);
    return made;
}

TEST(frequent_use_loses_nothing_to_rounding)
{
    bucket b = bucket_of(7, MINUTE, 7);
    int taken = 0;
    for (uint64_t ms = 1; ms <= 600000; ms++) {
        const bool has_one = ngx_http_moe_bucket_level(&b, ms) >= 1;
        ngx_http_moe_bucket_spend(&b, has_one, ms);
        taken += has_one;
    }
    assert_int_equal(taken, 70);
    assert_int_equal(ngx_http_moe_bucket_wait(&b, 1, 600000), 8572);
}

TEST(extremes_do_not_overflow)
{
    bucket b = bucket_of(MOE_MAX_RATE, 1, 2 * MOE_MAX_RATE);
    assert_int_equal(ngx_http_moe_bucket_level(&b, 1000), 0);
    assert_int_equal(ngx_http_moe_bucket_level(&b, UINT64_MAX), MOE_MAX_RATE);

    b = bucket_of(1, DAY, INT64_MAX);
    assert_true(ngx_http_moe_bucket_level(&b, 0) < -(INT64_C(1) << 60));
    assert_in_range(ngx_http_moe_bucket_wait(&b, 1, 0), UINT64_C(1) << 60, UINT64_C(1) << 62);
}

TEST(a_clock_that_lags_refills_nothing_twice)
{
    bucket b = bucket_of(1000, 1, 1000);
    ngx_http_moe_bucket_spend(&b, 0, 500);
    ngx_http_moe_bucket_spend(&b, 0, 400);
    assert_int_equal(ngx_http_moe_bucket_level(&b, 400), 500);
    assert_int_equal(ngx_http_moe_bucket_level(&b, 600), 600);
}

TEST(a_new_rate_keeps_what_was_spent_and_makes_no_debt)
{
    bucket b = bucket_of(1000, MINUTE, 900);
    ngx_http_moe_bucket_set(&b, (moe_rate){5000, DAY}, 6000);
    assert_int_equal(ngx_http_moe_bucket_level(&b, 6000), 4200);
    ngx_http_moe_bucket_set(&b, (moe_rate){10, MINUTE}, 6000);
    assert_int_equal(ngx_http_moe_bucket_level(&b, 6000), 0);

    b = bucket_of(1000, MINUTE, 1003);
    ngx_http_moe_bucket_set(&b, (moe_rate){10, MINUTE}, 0);
    assert_int_equal(ngx_http_moe_bucket_level(&b, 0), -3);
}

TEST(five_a_minute_are_five_at_once_and_then_one_every_twelve_seconds)
{
    start();
    const terms ann = key("ann", (moe_quota){.requests = {5, MINUTE}});
    for (int i = 0; i < 5; i++)
        assert_true(admits(ann));
    ticket *sixth = enter(ann);
    assert_int_equal(sixth->state, REFUSED);
    assert_int_equal(sixth->retry, 12000);
    now += 11999;
    assert_false(admits(ann));
    now += 1;
    assert_true(admits(ann));
    assert_int_equal(sixth->own->totals.requests, 6);
    assert_int_equal(sixth->own->totals.refusals, 2);

    now += 1000 * UINT64_C(86400000);
    for (int i = 0; i < 6; i++)
        assert_int_equal(admits(ann), i < 5);
}

TEST(cached_tokens_are_free_and_one_token_admits)
{
    start();
    const terms ann = key("ann", (moe_quota){.tokens = {100, DAY}});
    ticket *first = enter(ann);
    moe_usage usage = {.prompt_tokens = 5099, .cached_tokens = 5000, .computed_tokens = 99};
    ngx_http_moe_ticket_charge(first, &usage, now);
    assert_true(admits(ann));

    usage.completion_tokens = 11;
    ngx_http_moe_ticket_charge(first, &usage, now);
    ticket *refused = enter(ann);
    assert_int_equal(refused->state, REFUSED);
    assert_int_equal(refused->refusal, NGX_HTTP_MOE_FOR_TOKENS);
    assert_int_equal(refused->retry, 11 * 864000);
    assert_int_equal(first->own->totals.prompt_tokens, 5099);
    assert_int_equal(first->own->totals.cached_tokens, 5000);
    assert_int_equal(first->own->totals.completion_tokens, 11);
}

TEST(a_delay_is_served_in_order_and_refused_at_once_if_too_short)
{
    start();
    const terms ann = key("ann", (moe_quota){.requests = {1, 1}, .delay_ms = 2500});
    assert_true(admits(ann));
    ticket *second = enter(ann), *third = enter(ann), *fourth = enter(ann);
    assert_int_equal(fourth->state, REFUSED);
    assert_int_equal(fourth->retry, 3000);

    pass(999, third);
    assert_int_equal(second->state, DELAYED);
    now += 1;
    ticket *newcomer = enter(ann);
    assert_int_equal(second->state, RUNNING);
    assert_int_equal(third->state, DELAYED);
    leave(third);
    pass(1000, newcomer);
    assert_int_equal(newcomer->state, RUNNING);
}

TEST(a_delay_ends_when_the_debt_outgrows_it)
{
    start();
    const terms ann = key("ann", (moe_quota){.tokens = {60, MINUTE}, .delay_ms = 10000});
    ticket *first = enter(ann);
    charge(first, 65);
    ticket *second = enter(ann);
    assert_int_equal(second->state, DELAYED);
    charge(first, 70);
    pass(1, second);
    assert_int_equal(second->state, REFUSED);
}

TEST(a_line_is_served_in_order_however_long_it_takes_and_is_bounded)
{
    start();
    const terms ann =
        key("ann", (moe_quota){.concurrent = 2, .requests = {1000, DAY}, .tokens = {10, DAY}});
    ticket *all[2 + NGX_HTTP_MOE_LINE];
    for (int i = 0; i < MOE_COUNT(all); i++)
        all[i] = enter(ann);
    ticket *refused = enter(ann);
    assert_int_equal(refused->state, REFUSED);
    assert_int_equal(refused->refusal, NGX_HTTP_MOE_FOR_LINE);
    assert_int_equal(ngx_http_moe_bucket_level(refused->requests, now), 1000 - MOE_COUNT(all));
    assert_true(admits(key("bob", ann.of_key)));

    charge(all[0], 20);
    for (int i = 2; i < MOE_COUNT(all); i++) {
        pass(60000, all[i]);
        assert_int_equal(all[i]->state, QUEUED);
        leave(all[i - 2]);
        assert_int_equal(all[i]->state, RUNNING);
        assert_int_equal(all[i]->own->totals.running, 2);
    }
}

TEST(waiting_in_one_location_holds_up_no_other)
{
    start();
    terms here = key("ann", (moe_quota){0});
    here.local = here.own;
    here.local.scope = 1;
    here.of_location.concurrent = 1;
    terms there = here;
    there.local.scope = 2;

    assert_int_equal(enter(here)->state, RUNNING);
    assert_int_equal(enter(here)->state, QUEUED);
    assert_int_equal(enter(there)->state, RUNNING);
}

/* The engine here computes all that it may at once. */
TEST(past_a_debt_of_one_bucket_jobs_share_the_refill_evenly)
{
    start();
    const terms ann = key("ann", (moe_quota){.tokens = {600, MINUTE}});
    ticket *jobs[] = {enter(ann), enter(ann)};
    const uint64_t began = now;
    ngx_http_moe_ticket_allow(jobs[0], now);
    assert_int_equal(jobs[0]->allowance, 1200);
    charge(jobs[0], 1199);
    charge(jobs[1], 1);

    uint64_t last[2] = {0};
    for (; now <= began + 60000; now++) {
        for (int i = 0; i < 2; i++) {
            ngx_http_moe_ticket_allow(jobs[i], now);
            if (jobs[i]->allowance == jobs[i]->used)
                continue;
            assert_int_equal(jobs[i]->allowance, jobs[i]->used + 1);
            assert_true(last[i] == 0 || now - last[i] == 200);
            last[i] = now;
            charge(jobs[i], jobs[i]->allowance);
        }
    }
    assert_int_equal(jobs[0]->used, 1199 + 300);
    assert_int_equal(jobs[1]->used, 1 + 300);

    const bucket *tokens = jobs[0]->tokens;
    leave(jobs[0]);
    leave(jobs[1]);
    assert_int_equal(ngx_http_moe_bucket_level(tokens, now), -600);
}

TEST(a_flood_of_addresses_displaces_no_key_and_nobody_active)
{
    start();
    const moe_quota one = {.requests = {1, DAY}};
    assert_true(admits(key("ann", one)));
    assert_int_equal(enter(address(0, one))->state, RUNNING);
    assert_true(admits(address(1, one)));
    for (uint32_t i = 2; i < NGX_HTTP_MOE_ACCOUNTS + 5000; i++) {
        now++;
        assert_true(admits(address(i, one)));
        if (i % 1000 == 0)
            assert_false(admits(address(1, one)));
    }
    assert_false(admits(key("ann", one)));
    assert_false(admits(address(0, one)));
    assert_true(admits(address(2, one)));
}

TEST(tickets_run_out_and_come_back)
{
    start();
    const terms ann = key("ann", (moe_quota){0});
    ticket *last = NULL;
    for (int i = 0; i < NGX_HTTP_MOE_TICKETS; i++)
        last = enter(ann);
    assert_null(enter(ann));
    leave(last);
    assert_true(admits(ann));
}

static pid_t worker(void)
{
    const pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        alarm(60);
        ngx_http_moe_ledger_lock(ledger);
        owner = ngx_http_moe_ledger_join(ledger);
        ngx_http_moe_ledger_unlock(ledger);
    }
    return pid;
}

TEST(processes_share_a_bucket_exactly)
{
    start();
    const terms ann = key("ann", (moe_quota){.requests = {20000, DAY}});
    for (int i = 0; i < 4; i++) {
        if (worker() == 0) {
            for (int n = 0; n < 10000; n++)
                admits(ann);
            _exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
    const ngx_http_moe_totals_t totals = ngx_http_moe_ledger_find(ledger, &ann.own)->totals;
    assert_int_equal(totals.requests, 20000);
    assert_int_equal(totals.refusals, 20000);
}

TEST(a_death_under_the_lock_is_repaired)
{
    start();
    const terms ann = key("ann", (moe_quota){.concurrent = 1});
    ticket *first = enter(ann), *spare = enter(ann), *second = enter(ann);
    leave(spare);
    ticket *third = enter(ann); /* in an earlier place of the table than the second */
    if (worker() == 0) {
        enter(ann);
        ngx_http_moe_ledger_lock(ledger);
        first->own->totals.running = 7;
        memset(&first->own->line, 0xff, sizeof(first->own->line));
        memset(ledger->chains, 0xff, sizeof(ledger->chains));
        raise(SIGKILL);
    }
    wait(NULL);
    leave(first);
    assert_int_equal(second->state, RUNNING);
    assert_int_equal(third->state, QUEUED);
    assert_int_equal(third->own->totals.waiting, 1);
    assert_ptr_equal(ngx_http_moe_ledger_find(ledger, &ann.own), third->own);
}

/* The worker does little but change the ledger, so most of these deaths are under the lock. */
TEST(a_death_at_any_moment_leaks_nothing)
{
    start();
    const terms ann = key("ann", (moe_quota){.concurrent = 2});
    const ticket *own = enter(ann);
    for (int round = 0; round < 60; round++) {
        int ready[2];
        assert_int_equal(pipe(ready), 0);
        const pid_t pid = worker();
        if (pid == 0) {
            ticket *held[] = {enter(ann), enter(ann), enter(ann)};
            close(ready[1]);
            for (int i = 0;; i = (i + 1) % MOE_COUNT(held)) {
                leave(held[i]);
                held[i] = enter(ann);
            }
        }
        close(ready[1]);
        assert_int_equal(read(ready[0], &(char){0}, 1), 0);
        close(ready[0]);
        usleep(10 * round);
        kill(pid, SIGKILL);
        wait(NULL);

        assert_true(admits(ann));
        assert_int_equal(own->own->totals.running, 1);
        assert_int_equal(own->own->totals.waiting, 0);
        assert_int_equal(own->own->tickets, 1);
    }
    assert_int_equal(ledger->nowners, 2);
    assert_in_range(ledger->ntickets, 4, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frequent_use_loses_nothing_to_rounding),
        cmocka_unit_test(extremes_do_not_overflow),
        cmocka_unit_test(a_clock_that_lags_refills_nothing_twice),
        cmocka_unit_test(a_new_rate_keeps_what_was_spent_and_makes_no_debt),
        cmocka_unit_test(five_a_minute_are_five_at_once_and_then_one_every_twelve_seconds),
        cmocka_unit_test(cached_tokens_are_free_and_one_token_admits),
        cmocka_unit_test(a_delay_is_served_in_order_and_refused_at_once_if_too_short),
        cmocka_unit_test(a_delay_ends_when_the_debt_outgrows_it),
        cmocka_unit_test(a_line_is_served_in_order_however_long_it_takes_and_is_bounded),
        cmocka_unit_test(waiting_in_one_location_holds_up_no_other),
        cmocka_unit_test(past_a_debt_of_one_bucket_jobs_share_the_refill_evenly),
        cmocka_unit_test(a_flood_of_addresses_displaces_no_key_and_nobody_active),
        cmocka_unit_test(tickets_run_out_and_come_back),
        cmocka_unit_test(processes_share_a_bucket_exactly),
        cmocka_unit_test(a_death_under_the_lock_is_repaired),
        cmocka_unit_test(a_death_at_any_moment_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
