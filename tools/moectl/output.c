#include "tools/moectl/output.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/numbers.h"

static char temporary[PATH_MAX + 16];

static void remove_and_die(int number)
{
    unlink(temporary);
    signal(number, SIG_DFL);
    raise(number);
}

/* SIGBUS comes when an input shrinks under its mapping. */
static void catch_signals(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGBUS};
    for (int i = 0; i < MOE_COUNT(fatal); i++)
        if (signal(fatal[i], remove_and_die) == SIG_IGN) /* as under nohup */
            signal(fatal[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* The write fails instead. */
}

static int fail_write(const output *out, moe_error *err)
{
    return moe_fail(err, MOE_E_SYSTEM, "%s: cannot write it: %s", out->path, strerror(errno));
}

int output_open(output *out, const char *path, moe_error *err)
{
    *out = (output){.path = path};
    snprintf(temporary, sizeof(temporary), "%s.part-XXXXXX", path);
    catch_signals();
    const int fd = mkstemp(temporary);
    if (fd < 0)
        return fail_write(out, err);

    /* mkstemp() makes it private. Some file systems have no modes, so this may fail. */
    const mode_t mask = umask(0);
    umask(mask);
    fchmod(fd, 0666 & ~mask);

    out->stream = fdopen(fd, "wb");
    if (out->stream)
        return 0;
    fail_write(out, err);
    close(fd);
    unlink(temporary);
    return -1;
}

int output_write(output *out, const void *data, size_t size, moe_error *err)
{
    out->size += size;
    return fwrite(data, 1, size, out->stream) == size ? 0 : fail_write(out, err);
}

int output_commit(output *out, moe_error *err)
{
    if (fflush(out->stream) || fsync(fileno(out->stream)) || rename(temporary, out->path)) {
        fail_write(out, err);
        output_discard(out);
        return -1;
    }
    fclose(out->stream);
    return 0;
}

void output_discard(output *out)
{
    fclose(out->stream);
    unlink(temporary);
}
