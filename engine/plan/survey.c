#include "engine/plan/survey.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/numbers.h"

#define REMEMBERED_LIBRARIES 4
#define DYING_MS 1000

struct moe_survey {
    unsigned count; /* ever added; the newest replaces the oldest */
    struct {
        char library[PATH_MAX];
        moe_cards cards;
    } entries[REMEMBERED_LIBRARIES];
};

moe_survey *moe_survey_new(void)
{
    return calloc(1, sizeof(moe_survey));
}

void moe_survey_free(moe_survey *survey)
{
    free(survey);
}

static void find_none(moe_cards *cards, const char *what, const char *why)
{
    *cards = (moe_cards){0};
    snprintf(cards->why_none, sizeof(cards->why_none), "%.260s%s%.*s", what, why[0] ? ": " : "",
             (int)(sizeof(cards->why_none) - 3 - strnlen(what, 260)), why);
}

/* The child's side. */

static bool become_worker(const moe_site *site)
{
    for (char *const *variable = site->environment; variable && *variable; variable++)
        if (strchr(*variable, '='))
            putenv(*variable);
    if (!site->user || geteuid() != 0)
        return true;
    return setgid(site->gid) == 0 && initgroups(site->user, site->gid) == 0 &&
           setuid(site->uid) == 0;
}

static void list_cards(moe_cards *cards, const moe_library_file *file, const moe_site *site)
{
    if (!become_worker(site)) {
        find_none(cards, "cannot become the workers' user", strerror(errno));
        return;
    }
    /* As in a worker: changing user closes much of /proc/self, which the driver uses. */
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    moe_gpu_error err;
    const moe_gpu_library *library = moe_library_load(file, &err);
    if (!library) {
        find_none(cards, "cannot load the CUDA back end", err.message);
        return;
    }
    cards->count = library->list(cards->list, &err);
    if (cards->count < 0)
        find_none(cards, err.message, "");
}

static _Noreturn void answer(int output, const moe_library_file *file, const moe_site *site)
{
    moe_cards cards = {0};
    list_cards(&cards, file, site);
    _exit(write(output, &cards, sizeof(cards)) != (ssize_t)sizeof(cards));
}

/* The parent's side. */

/* Returns the bytes read, which are too few if the child died, or -1 at the deadline. */
static ssize_t receive(int input, void *data, size_t size, double deadline)
{
    size_t done = 0;
    while (done < size) {
        const double left = deadline - moe_now_ms();
        if (left <= 0)
            return -1;
        if (poll(&(struct pollfd){.fd = input, .events = POLLIN}, 1, (int)left + 1) <= 0)
            continue;
        const ssize_t got = read(input, (char *)data + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR))
            break;
        done += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)done;
}

/* One that is stuck in the driver cannot even be killed, so this gives up too. */
static int reap(pid_t child, double deadline)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0 && moe_now_ms() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return status;
}

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

/* The child ran as another user, so its answer is not taken on trust. */
static void tidy(moe_cards *cards)
{
    TERMINATE(cards->why_none);
    if (cards->count < 0 || cards->count > MOE_MAX_GPUS || !(cards->count || cards->why_none[0]))
        find_none(cards, "the CUDA back end lists no card", "");
    for (moe_gpu_info *card = cards->list; card < cards->list + cards->count; card++) {
        TERMINATE(card->name);
        TERMINATE(card->uuid);
        TERMINATE(card->unusable);
    }
}

static bool await_answer(moe_cards *cards, pid_t child, int input, int patience_ms)
{
    const double deadline = moe_now_ms() + patience_ms;
    const ssize_t size = receive(input, cards, sizeof(*cards), deadline);
    if (size < 0)
        kill(child, SIGKILL);
    const int status = reap(child, (size < 0 ? moe_now_ms() : deadline) + DYING_MS);

    char text[64];
    snprintf(text, sizeof(text), "the NVIDIA driver did not answer within %g s", patience_ms / 1e3);
    if (size < 0)
        find_none(cards, text, "");
    else if ((size_t)size < sizeof(*cards))
        find_none(cards, "the process that looked at the cards died",
                  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
    else
        tidy(cards);
    return size == (ssize_t)sizeof(*cards);
}

/* Returns whether the child answered, if only that there is no card. */
static bool ask_child(moe_cards *cards, const moe_library_file *file, const moe_site *site,
                      int patience_ms)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        find_none(cards, "cannot make a pipe to look at the cards", strerror(errno));
        return false;
    }
    /* nginx's handler would take the child for one of its own. */
    sigset_t blocked, saved;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &blocked, &saved);

    const pid_t child = fork();
    if (child == 0)
        answer(ends[1], file, site);
    if (child < 0)
        find_none(cards, "cannot start a process to look at the cards", strerror(errno));
    close(ends[1]);
    const bool answered = child > 0 && await_answer(cards, child, ends[0], patience_ms);
    close(ends[0]);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return answered;
}

/*
 * After a boot, CUDA's first user loads a kernel module and makes /dev/nvidia-uvm. That takes root
 * wherever the setuid nvidia-modprobe is absent or may not gain privileges.
 */
static void look(moe_cards *cards, const moe_library_file *file, const moe_site *site,
                 int patience_ms)
{
    const bool drops_root = site->user && site->uid != 0 && geteuid() == 0;
    if (!ask_child(cards, file, site, patience_ms) || cards->count || !drops_root)
        return;
    moe_cards other;
    ask_child(&other, file, &(moe_site){.environment = site->environment}, patience_ms);
    if (!other.count || !ask_child(cards, file, site, patience_ms) || cards->count)
        return;

    char what[260];
    snprintf(what, sizeof(what),
             "root finds a card, but the user %.32s does not; it must be able to read the CUDA "
             "libraries and be in the group that owns /dev/nvidia*",
             site->user);
    other = *cards;
    find_none(cards, what, other.why_none);
}

/* The record has a line for each usable card: its UUID, and the bytes that were free. */

static FILE *open_record(const char *path, int flags, const char *mode)
{
    const int descriptor =
        path ? open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644) : -1;
    FILE *record = descriptor < 0 ? NULL : fdopen(descriptor, mode);
    if (!record && descriptor >= 0)
        close(descriptor);
    return record;
}

static void write_record(const moe_cards *cards, const char *path)
{
    FILE *record = open_record(path, O_WRONLY | O_CREAT | O_TRUNC, "w");
    if (!record)
        return;
    for (const moe_gpu_info *card = cards->list; card < cards->list + cards->count; card++)
        if (!card->unusable[0])
            fprintf(record, "%s %" PRIu64 "\n", card->uuid, card->free);
    fclose(record);
}

static bool read_record(const char *path, const moe_gpu_info *card, uint64_t *free_bytes)
{
    FILE *record = open_record(path, O_RDONLY, "r");
    if (!record)
        return false;
    const size_t size = strlen(card->uuid);
    char line[128];
    bool found = false;
    for (int i = 0; !found && i < MOE_MAX_GPUS && fgets(line, sizeof(line), record); i++)
        found = strncmp(line, card->uuid, size) == 0 && line[size] == ' ';
    fclose(record);
    char *end = NULL;
    if (found)
        *free_bytes = strtoull(line + size, &end, 10);
    return found && *end == '\n' && *free_bytes <= card->total;
}

static void assume_idle(moe_gpu_info *card, const char *record)
{
    const uint64_t context = moe_gpu_context_bytes(card);
    uint64_t idle;
    if (read_record(record, card, &idle))
        card->unusable[0] = '\0'; /* a card in exclusive mode refuses a second process */
    else
        idle = card->total > context ? card->total - context : 0;
    card->free = moe_most_size(card->free, idle);
}

static bool recall(const moe_survey *survey, const char *library, moe_cards *cards)
{
    for (int i = 0; survey && i < REMEMBERED_LIBRARIES; i++)
        if (strcmp(survey->entries[i].library, library) == 0) {
            *cards = survey->entries[i].cards;
            return true;
        }
    return false;
}

static void remember(moe_survey *survey, const moe_library_file *file, const moe_cards *cards)
{
    const unsigned place = survey->count++ % REMEMBERED_LIBRARIES;
    memcpy(survey->entries[place].library, file->path, sizeof(file->path));
    survey->entries[place].cards = *cards;
}

static void find_no_library(moe_cards *cards, const moe_library_file *file)
{
    char what[280];
    snprintf(what, sizeof(what), "cannot open the CUDA back end %.220s", file->path);
    find_none(cards, what,
              file->error == ENOENT ? "there is no such file (\"make\" builds it where nvcc is, "
                                      "and \"make deb\" packs it as libnginx-mod-http-moe-cuda)"
                                    : strerror(file->error));
}

void moe_cards_find(moe_cards *cards, const moe_library_file *file, const moe_site *site,
                    int patience_ms)
{
    if (file->error) {
        find_no_library(cards, file);
        return;
    }
    if (recall(site->survey, file->path, cards))
        return;

    look(cards, file, site, patience_ms);
    bool usable = false;
    for (moe_gpu_info *card = cards->list; card < cards->list + cards->count; card++) {
        if (site->cards_held)
            assume_idle(card, site->record);
        usable |= !card->unusable[0];
    }
    /* Finding nothing is not remembered: the next look may follow a repair. */
    if (usable && site->survey)
        remember(site->survey, file, cards);
    if (usable && !site->cards_held)
        write_record(cards, site->record);
}
