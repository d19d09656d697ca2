/* The host's side of a real engine: a model file, its status and log, and jobs on socket pairs. */
#ifndef TESTS_RUN_HOST_H
#define TESTS_RUN_HOST_H

#include <fcntl.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "engine/engine.h"
#include "tests/run/model_file.h"

#define ENDLESS "{\"prompt\":[5],\"max_tokens\":1000000,\"ignore_eos\":true}"
#define GREETING "\"Hello there\""

static struct {
    moe_model *model;
    moe_engine *engine;
    moe_status status;
    moe_totals totals;
    sem_t may_load; /* the engine logs its plan first, and waits there */
    char plan[1024];
} host;

static void on_log(void *context, moe_log_level level, const char *line)
{
    (void)context, (void)level;
    if (!moe_starts_with(line, "plan:"))
        return;
    snprintf(host.plan, sizeof(host.plan), "%s", line);
    sem_wait(&host.may_load);
}

static void start_loading(const char *path, const char *directives)
{
    moe_error err;
    int culprit;
    host.model = open_model(path, directives, &err);
    if (!host.model || moe_plan(&host.model, 1, &(moe_site){0}, &culprit, &err) < 0)
        fail_msg("%s", err.message);
    memset(&host.totals, 0, sizeof(host.totals));
    sem_init(&host.may_load, 0, 0);
    host.engine = moe_engine_start(
        host.model, 0, &(moe_host){.log = on_log, .status = &host.status, .totals = &host.totals},
        &err);
    assert_non_null(host.engine);
}

static void finish_loading(void)
{
    sem_post(&host.may_load);
}

static void start(const char *directives)
{
    start_loading(model_path(), directives);
    finish_loading();
}

static void stop(void)
{
    finish_loading();
    moe_engine_stop(host.engine);
    moe_model_close(host.model);
    sem_destroy(&host.may_load);
}

#define WAIT_UNTIL(condition)                              \
    for (int naps = 0; !(condition); naps++, usleep(1000)) \
    assert_true(naps < GIVE_UP_S * 1000)

/* The engine's end holds as little as the kernel allows, so that it soon fills. */
static int connect_to_engine(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    const struct timeval limit = {.tv_sec = GIVE_UP_S};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    moe_engine_submit(host.engine, ends[1]);
    return ends[0];
}

static void send_all(int socket, const void *data, size_t size)
{
    assert_int_equal(send(socket, data, size, MSG_NOSIGNAL), size);
}

static inline int announce(moe_route route, uint64_t body_size)
{
    const int socket = connect_to_engine();
    moe_job job;
    moe_job_init(&job, route, "hello", body_size);
    send_all(socket, &job, sizeof(job));
    return socket;
}

static inline int submit(moe_route route, const char *body)
{
    const int socket = announce(route, strlen(body));
    send_all(socket, body, strlen(body));
    return socket;
}

/* What has come on a socket. */
static struct {
    moe_head head;
    moe_buf data;
    moe_usage usage;
    moe_error err;
} answer;

static void receive_all(int socket, void *data, size_t size)
{
    if (size)
        assert_int_equal(recv(socket, data, size, MSG_WAITALL), size);
}

static moe_frame_kind read_frame(int socket)
{
    moe_frame frame;
    receive_all(socket, &frame, sizeof(frame));
    char *payload = malloc(frame.size + 1);
    receive_all(socket, payload, frame.size);
    if (frame.kind == MOE_FRAME_HEAD)
        memcpy(&answer.head, payload, sizeof(answer.head));
    else if (frame.kind == MOE_FRAME_DATA)
        moe_buf_add(&answer.data, payload, frame.size);
    else if (frame.kind == MOE_FRAME_USAGE)
        memcpy(&answer.usage, payload, sizeof(answer.usage));
    else if (frame.kind == MOE_FRAME_ERROR)
        memcpy(&answer.err, payload, sizeof(answer.err));
    free(payload);
    return frame.kind;
}

/* Reads the remaining frames into `answer`, closes the socket, and returns the last one's kind. */
static moe_frame_kind read_rest(int socket)
{
    moe_buf_free(&answer.data);
    moe_buf_puts(&answer.data, "");
    moe_frame_kind kind = read_frame(socket);
    while (kind != MOE_FRAME_END && kind != MOE_FRAME_ERROR)
        kind = read_frame(socket);
    close(socket);
    return kind;
}

static void expect_text(int socket, const char *part)
{
    if (read_rest(socket) != MOE_FRAME_END)
        fail_msg("%s", answer.err.message);
    assert_contains(answer.data.data, part);
}

static void expect_error(int socket, moe_error_kind kind, const char *part)
{
    assert_int_equal(read_rest(socket), MOE_FRAME_ERROR);
    assert_contains(answer.err.message, part);
    assert_int_equal(answer.err.kind, kind);
}

/* Returns its path, valid until the next call. */
static inline const char *write_temporary(const void *data, size_t size)
{
    static char path[32];
    snprintf(path, sizeof(path), "/tmp/moe_engine_XXXXXX");
    const int file = mkstemp(path);
    assert_int_equal(write(file, data, size), size);
    close(file);
    return path;
}

#endif
