/* What a real engine does for keys: its queue, its intake, paces, and the figures that it gives. */
#include <sys/epoll.h>

#include "tests/run/host.h"

#define BRIEF "{\"prompt\":[5,6,7],\"temperature\":0}"

static moe_job job_of(uint64_t key, double weight, uint64_t body_size)
{
    moe_job job;
    moe_job_init(&job, MOE_ROUTE_COMPLETIONS, "hello", body_size);
    job.key = key;
    job.weight = weight;
    return job;
}

static int send_job(moe_job job, const char *body)
{
    const int socket = connect_to_engine();
    send_all(socket, &job, sizeof(job));
    if (body)
        send_all(socket, body, job.body_size);
    return socket;
}

static int ask(uint64_t key, double weight, const char *body)
{
    return send_job(job_of(key, weight, strlen(body)), body);
}

static int accepted(int socket)
{
    assert_int_equal(read_frame(socket), MOE_FRAME_HEAD);
    return socket;
}

TEST(a_full_queue_is_divided_by_weight)
{
    start_loading(model_path(), "context 512; parallel 1; queue 7; threads 1");
    int first[8];
    int second[5];
    for (int i = 0; i < MOE_COUNT(first); i++)
        first[i] = accepted(ask(1, 1, BRIEF));
    expect_error(ask(1, 1, BRIEF), MOE_E_BUSY, "7 requests are waiting");

    for (int i = 0; i < MOE_COUNT(second); i++) {
        second[i] = accepted(ask(2, 2, BRIEF));
        expect_error(first[MOE_COUNT(first) - 1 - i], MOE_E_BUSY, "more than its share");
    }
    expect_error(ask(2, 2, BRIEF), MOE_E_BUSY, "are waiting");
    expect_error(ask(1, 1, BRIEF), MOE_E_BUSY, "are waiting");
    assert_int_equal(host.status.waiting, 8);
    assert_int_equal(host.totals.refused, 3 + 5);

    finish_loading();
    for (int i = 0; i < 3; i++)
        expect_text(first[i], GREETING);
    for (int i = 0; i < 5; i++)
        expect_text(second[i], GREETING);
    stop();
}

TEST(only_a_waiting_job_loses_its_place)
{
    start("context 100000; parallel 1; queue 1; threads 1");
    const int running = ask(1, 1, ENDLESS);
    WAIT_UNTIL(host.status.running == 1);
    const int waiting = accepted(ask(1, 1, ENDLESS));
    const uint64_t steps = host.totals.steps;
    WAIT_UNTIL(host.totals.steps > steps + 1); /* so the scheduler has it */
    expect_text(ask(2, 1, BRIEF), GREETING);
    expect_error(waiting, MOE_E_BUSY, "more than its share");
    assert_int_equal(host.status.running, 1);
    close(running);
    stop();
}

TEST(large_bodies_make_room_for_another_keys)
{
    start("context 512; threads 1");
    int sockets[4];
    for (int i = 0; i < MOE_COUNT(sockets); i++) {
        sockets[i] = send_job(job_of(1, 1, MOE_QUEUE_BYTES / 4), NULL);
        WAIT_UNTIL(host.status.waiting == i + 1);
    }
    expect_error(send_job(job_of(1, 1, MOE_LARGE_BODY), NULL), MOE_E_BUSY, "large requests");
    const int other = send_job(job_of(2, 1, MOE_LARGE_BODY), NULL);
    expect_error(sockets[3], MOE_E_BUSY, "more than its share");
    shutdown(other, SHUT_WR);
    expect_error(other, MOE_E_INVALID, "ended before");
    for (int i = 0; i < 3; i++)
        close(sockets[i]);
    stop();
}

static void occupy_intake_threads(int more)
{
    pthread_mutex_lock(&host.engine->lock);
    host.engine->opening_medium += more;
    pthread_cond_broadcast(&host.engine->intake_work);
    pthread_mutex_unlock(&host.engine->lock);
}

static int bodies_read(void)
{
    int count = 0;
    pthread_mutex_lock(&host.engine->lock);
    for (moe_client *client = moe_first(host.engine); client; client = moe_next(client))
        count += client->stage == MOE_STAGE_READ;
    pthread_mutex_unlock(&host.engine->lock);
    return count;
}

/* Large bodies are opened one by one, and epoll lists sockets as they become readable. */
TEST(intake_keeps_a_thread_for_small_bodies_and_takes_keys_in_turn)
{
    static char body[MOE_LARGE_BODY];
    memset(body, ' ', sizeof(body));
    memcpy(body, BRIEF, sizeof(BRIEF) - 1);
    start("context 512; threads 1");
    occupy_intake_threads(MOE_INTAKE_THREADS - 1);

    static const int keys[] = {1, 1, 1, 2, 2, 2};
    static const int order[] = {3, 4, 0, 5, 1, 2};
    const int watch = epoll_create1(0);
    int sockets[MOE_COUNT(keys)];
    for (int i = 0; i < MOE_COUNT(keys); i++) {
        sockets[i] = send_job(job_of(keys[i], keys[i] == 1 ? 2 : 5, sizeof(body)), body);
        epoll_ctl(watch, EPOLL_CTL_ADD, sockets[i],
                  &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {.u32 = i}});
        WAIT_UNTIL(bodies_read() == i + 1);
    }
    expect_text(ask(3, 1, BRIEF), GREETING);
    assert_int_equal(bodies_read(), MOE_COUNT(keys));

    occupy_intake_threads(1 - MOE_INTAKE_THREADS);
    for (int i = 0; i < MOE_COUNT(order); i++) {
        struct epoll_event event;
        assert_int_equal(epoll_wait(watch, &event, 1, GIVE_UP_S * 1000), 1);
        assert_int_equal(event.data.u32, order[i]);
    }
    for (int i = 0; i < MOE_COUNT(sockets); i++)
        expect_text(sockets[i], GREETING);
    close(watch);
    stop();
}

static void read_until_charged(int socket, uint64_t tokens)
{
    do
        assert_int_equal(read_frame(socket), MOE_FRAME_USAGE);
    while (moe_charged(&answer.usage) < tokens);
    assert_int_equal(moe_charged(&answer.usage), tokens);
}

TEST(a_whole_reply_follows_its_paces_and_reports_as_it_goes)
{
    start("context 512; parallel 1; threads 1");
    moe_job job = job_of(1, 1, strlen(BRIEF));
    job.pace.allowance = 0;
    job.since_ms -= 5000;
    const int socket = accepted(send_job(job, BRIEF));
    read_until_charged(socket, 0);
    assert_int_equal(answer.usage.prompt_tokens, 3);
    assert_int_equal(answer.usage.queue_ms, -1);

    const moe_pace pace = {.allowance = 2};
    send_all(socket, &pace, 5);
    expect_text(ask(1, 1, BRIEF), GREETING);
    send_all(socket, (const char *)&pace + 5, sizeof(pace) - 5);
    read_until_charged(socket, 2);
    assert_true(answer.usage.queue_ms >= 5000);
    assert_int_equal(answer.usage.first_token_ms, -1);
    WAIT_UNTIL(host.status.kv_pages_used == 1);

    send_all(socket, &(moe_pace){.allowance = 5}, sizeof(moe_pace));
    read_until_charged(socket, 5);
    assert_int_equal(answer.usage.completion_tokens, 2);
    assert_true(answer.usage.first_token_ms >= answer.usage.queue_ms);
    assert_string_equal(answer.usage.finish_reason, "");

    send_all(socket, &(moe_pace){5, 100}, sizeof(moe_pace));
    expect_text(socket, GREETING);
    assert_int_equal(moe_charged(&answer.usage), 3 + 4);
    assert_string_equal(answer.usage.finish_reason, "stop");

    WAIT_UNTIL(host.status.kv_pages_used == 0);
    assert_int_equal(host.totals.prefill_tokens, 2 * 3);
    assert_int_equal(host.totals.decode_tokens, 2 * 3);
    assert_true(host.totals.prefill_us > 0 && host.totals.decode_us > 0);
    assert_int_equal(host.status.kv_pages * host.status.kv_page_tokens, 512);
    assert_in_range(host.status.memory.kv, 1, host.status.memory.ram);
    assert_int_equal(host.status.memory.gpu, 0);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_queue_is_divided_by_weight),
        cmocka_unit_test(only_a_waiting_job_loses_its_place),
        cmocka_unit_test(large_bodies_make_room_for_another_keys),
        cmocka_unit_test(intake_keeps_a_thread_for_small_bodies_and_takes_keys_in_turn),
        cmocka_unit_test(a_whole_reply_follows_its_paces_and_reports_as_it_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
