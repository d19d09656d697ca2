/* A real engine over socket pairs. Its model, from mk/test-needs.mk, says "Hello there". */
#include <errno.h>
#include <sys/resource.h>

#include "engine/files/mapping.h"
#include "engine/populate.h"
#include "tests/run/host.h"

#define CHAT "{\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}"
#define BRIEF "{\"prompt\":[5],\"temperature\":0}"

static void expect_greeting(void)
{
    expect_text(submit(MOE_ROUTE_COMPLETIONS, BRIEF), GREETING);
}

TEST(a_chat_is_answered_in_frames)
{
    start("context 512; threads 2; kv_cache q8_0");
    const int socket = submit(MOE_ROUTE_CHAT, CHAT);
    assert_int_equal(read_frame(socket), MOE_FRAME_HEAD);
    assert_false(answer.head.stream);
    expect_text(socket, GREETING);
    assert_int_equal(answer.usage.completion_tokens, 4);
    assert_int_equal(host.status.state, MOE_STATE_READY);
    assert_int_equal(host.status.loaded_percent, 100);
    assert_contains(host.plan, "threads 2 batch=2, context 512");
    WAIT_UNTIL(moe_engine_jobs(host.engine) == 0);
    stop();
}

TEST(jobs_are_opened_and_cancelled_while_the_model_loads)
{
    start_loading(model_path(), "context 512; threads 1");
    const int waiting = submit(MOE_ROUTE_COMPLETIONS, BRIEF);
    const int leaving = submit(MOE_ROUTE_COMPLETIONS, ENDLESS);
    assert_int_equal(read_frame(waiting), MOE_FRAME_HEAD);
    assert_int_equal(read_frame(leaving), MOE_FRAME_HEAD);
    assert_int_equal(host.status.waiting, 2);
    close(leaving);
    expect_text(submit(MOE_ROUTE_TOKENIZE, "{\"content\":\"Hi\"}"), "\"tokens\"");
    WAIT_UNTIL(moe_engine_jobs(host.engine) == 1);
    assert_int_equal(host.status.state, MOE_STATE_LOADING);

    finish_loading();
    expect_text(waiting, GREETING);
    stop();
}

TEST(slow_senders_hold_up_nobody)
{
    start("context 512; threads 1");
    const int silent = connect_to_engine();
    int slow[2 * MOE_INTAKE_THREADS];
    for (int i = 0; i < MOE_COUNT(slow); i++) {
        slow[i] = announce(MOE_ROUTE_COMPLETIONS, strlen(BRIEF));
        send_all(slow[i], BRIEF, 5);
    }
    expect_greeting();
    for (int i = 0; i < MOE_COUNT(slow); i++) {
        send_all(slow[i], &BRIEF[5], strlen(BRIEF) - 5);
        shutdown(slow[i], SHUT_WR);
    }
    for (int i = 0; i < MOE_COUNT(slow); i++)
        expect_text(slow[i], GREETING);
    close(silent);
    WAIT_UNTIL(moe_engine_jobs(host.engine) == 0);
    stop();
}

TEST(bad_jobs_get_errors)
{
    start("context 512; threads 1");
    expect_error(submit(MOE_ROUTE_CHAT, "{\"messages\":"), MOE_E_INVALID, "");
    expect_error(announce(MOE_ROUTE_CHAT, 0), MOE_E_INVALID, "");
    expect_error(announce(MOE_ROUTE_CHAT, UINT64_MAX), MOE_E_TOO_LARGE, "at most 256 MiB");

    int socket = announce(MOE_ROUTE_CHAT, 100);
    shutdown(socket, SHUT_WR);
    expect_error(socket, MOE_E_INVALID, "ended before");
    socket = connect_to_engine();
    send_all(socket, &(moe_job){.version = 99}, sizeof(moe_job));
    expect_error(socket, MOE_E_SYSTEM, "version 99");
    expect_greeting();
    stop();
}

TEST(hanging_up_frees_the_only_slot)
{
    start("context 100000; parallel 1; batch 4; threads 1");
    moe_buf long_prompt = {0};
    moe_buf_puts(&long_prompt, "{\"prompt\":[5");
    for (int i = 0; i < 90000; i++)
        moe_buf_puts(&long_prompt, ",5");
    moe_buf_puts(&long_prompt, "]}");

    const char *const bodies[] = {long_prompt.data, ENDLESS};
    for (int i = 0; i < MOE_COUNT(bodies); i++) {
        const int running = submit(MOE_ROUTE_COMPLETIONS, bodies[i]);
        WAIT_UNTIL(host.status.running == 1);
        const int queued = submit(MOE_ROUTE_COMPLETIONS, ENDLESS);
        assert_int_equal(read_frame(queued), MOE_FRAME_HEAD);
        assert_int_equal(host.status.waiting, 1);
        close(queued);
        WAIT_UNTIL(moe_engine_jobs(host.engine) == 1);
        close(running);
        expect_greeting();
        WAIT_UNTIL(moe_engine_jobs(host.engine) == 0);
    }
    moe_buf_free(&long_prompt);
    stop();
}

TEST(a_stalled_reader_is_paused_and_loses_nothing)
{
    start("context 512; parallel 1; threads 1");
    const int stalled =
        submit(MOE_ROUTE_COMPLETIONS, "{\"prompt\":[5],\"max_tokens\":90,\"ignore_eos\":true,"
                                      "\"stream\":true,\"logprobs\":20}");
    WAIT_UNTIL(host.status.running == 1);
    expect_greeting();
    assert_int_equal(host.status.running, 1);
    expect_text(stalled, "[DONE]");
    assert_true(answer.head.stream);
    assert_int_equal(answer.usage.completion_tokens, 90);
    stop();
}

TEST(many_choices_take_turns_in_a_small_context)
{
    start("context 64; parallel 3; threads 2");
    int sockets[6];
    for (int i = 0; i < MOE_COUNT(sockets); i++)
        sockets[i] = submit(MOE_ROUTE_COMPLETIONS, "{\"prompt\":[5,6,7],\"n\":4}");
    close(sockets[0]);
    for (int i = 1; i < MOE_COUNT(sockets); i++) {
        expect_text(sockets[i], GREETING);
        assert_int_equal(answer.usage.completion_tokens, 16);
    }
    stop();
}

TEST(the_queue_is_bounded_and_stopping_answers_all_of_it)
{
    int sockets[1 + MOE_DEFAULT_QUEUE];
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    start("context 100000; parallel 1; threads 1");
    const int large = announce(MOE_ROUTE_CHAT, MOE_QUEUE_BYTES - 1000);
    WAIT_UNTIL(host.status.waiting == 1);
    expect_error(announce(MOE_ROUTE_CHAT, MOE_LARGE_BODY), MOE_E_BUSY, "large requests");
    expect_greeting();
    close(large);
    WAIT_UNTIL(moe_engine_jobs(host.engine) == 0);

    for (int i = 0; i < MOE_COUNT(sockets); i++) {
        sockets[i] = i ? announce(MOE_ROUTE_CHAT, 9) : submit(MOE_ROUTE_COMPLETIONS, ENDLESS);
        WAIT_UNTIL(host.status.running == 1);
    }
    WAIT_UNTIL(host.status.waiting == MOE_DEFAULT_QUEUE);
    expect_error(submit(MOE_ROUTE_COMPLETIONS, BRIEF), MOE_E_BUSY, "queue is full");
    stop();
    for (int i = 1; i < MOE_COUNT(sockets); i++)
        expect_error(sockets[i], MOE_E_UNAVAILABLE, "stopping");
    close(sockets[0]);
}

static void *stop_engine(void *unused)
{
    moe_engine_stop(host.engine);
    return unused;
}

TEST(stopping_interrupts_loading_and_answers_at_once)
{
    start_loading(model_path(), "context 512; threads 1");
    const int socket = submit(MOE_ROUTE_COMPLETIONS, BRIEF);
    assert_int_equal(read_frame(socket), MOE_FRAME_HEAD);
    pthread_t stopper;
    pthread_create(&stopper, NULL, stop_engine, NULL);
    expect_error(socket, MOE_E_UNAVAILABLE, "stopping");
    finish_loading();
    pthread_join(stopper, NULL);
    assert_int_equal(host.status.loaded_percent, 0);
    assert_int_equal(host.status.state, MOE_STATE_LOADING);
    moe_model_close(host.model);
}

TEST(a_truncated_file_fails_the_load_and_every_job)
{
    moe_mapping whole;
    assert_int_equal(moe_map_file(&whole, model_path(), &(moe_error){0}), 0);
    const char *copy = write_temporary(whole.data, whole.size);
    start_loading(copy, "context 512; threads 1");
    const int early = submit(MOE_ROUTE_COMPLETIONS, BRIEF);
    assert_int_equal(read_frame(early), MOE_FRAME_HEAD);

    int count;
    const moe_mapping *mapping = moe_checkpoint_mappings(host.model->checkpoint, &count);
    assert_int_equal(moe_populate_by_pipe(mapping->data, mapping->size), 0);
    assert_int_equal(truncate(copy, (off_t)whole.size / 2), 0);
    assert_int_equal(moe_populate_by_pipe(mapping->data, mapping->size), EFAULT);

    finish_loading();
    expect_error(early, MOE_E_UNAVAILABLE, "truncated");
    expect_error(submit(MOE_ROUTE_COMPLETIONS, BRIEF), MOE_E_UNAVAILABLE, copy);
    assert_int_equal(host.status.state, MOE_STATE_FAILED);
    assert_contains(host.status.cause, "truncated");
    stop();
    unlink(copy);
    moe_unmap_file(&whole);
}

TEST(a_template_file_replaces_the_models_own)
{
    static const char *const texts[] = {"\xEF\xBB\xBF[{{ messages[0].content }}]", "{% if %}", ""};
    for (int i = 0; i < MOE_COUNT(texts); i++) {
        const char *path = write_temporary(texts[i], strlen(texts[i]));
        char directives[96];
        snprintf(directives, sizeof(directives), "context 512; template %s", path);
        moe_error err;
        if (i == 0) {
            start(directives);
            expect_text(submit(MOE_ROUTE_APPLY_TEMPLATE, CHAT), "\"[Hi]\"");
            stop();
        } else {
            assert_null(open_model(model_path(), directives, &err));
            assert_contains(err.message, path);
        }
        unlink(path);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chat_is_answered_in_frames),
        cmocka_unit_test(jobs_are_opened_and_cancelled_while_the_model_loads),
        cmocka_unit_test(slow_senders_hold_up_nobody),
        cmocka_unit_test(bad_jobs_get_errors),
        cmocka_unit_test(hanging_up_frees_the_only_slot),
        cmocka_unit_test(a_stalled_reader_is_paused_and_loses_nothing),
        cmocka_unit_test(many_choices_take_turns_in_a_small_context),
        cmocka_unit_test(the_queue_is_bounded_and_stopping_answers_all_of_it),
        cmocka_unit_test(stopping_interrupts_loading_and_answers_at_once),
        cmocka_unit_test(a_truncated_file_fails_the_load_and_every_job),
        cmocka_unit_test(a_template_file_replaces_the_models_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
