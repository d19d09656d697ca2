/* moectl key: the line goes to standard output and the secret does not, so `>> keys` is safe. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/buf.h"
#include "engine/moe.h"
#include "tools/moectl/commands.h"
#include "tools/moectl/options.h"

static const char usage[] =
    "Usage: moectl key NAME [OPTION...] >> KEYS_FILE\n\n"
    "Makes a random API key. Its line for the file of moe_keys goes to standard output, and\n"
    "holds only a digest. The secret, for the client, goes to standard error.\n\n"
    "Options, which are copied to the line:\n"
    "  requests=60r/m  tokens=100000t/m  concurrent=N  delay=TIME\n"
    "  weight=N  models=ID,ID  cache=GROUP  admin\n";

/* Whether the parser takes `line` as one key with this secret. */
static int check(const moe_buf *line, const char *secret, moe_error *err)
{
    size_t at;
    if (line->failed)
        return moe_fail_memory(err);
    moe_keyring *keys = moe_keyring_parse(line->data, line->size, &at, err);
    if (!keys)
        return -1;
    const bool found = moe_keyring_find(keys, secret, strlen(secret));
    moe_keyring_free(keys);
    return found ? 0 : moe_fail(err, MOE_E_INVALID, "the name must be one word");
}

static int make_line(int argc, char **argv, moe_buf *line, char *secret, moe_error *err)
{
    char entry[MOE_ENTRY_SIZE];
    if (moe_api_key_generate(secret, entry, err))
        return -1;
    for (int i = 1; i < argc; i++) {
        if (!argv[i][0] || argv[i][0] == '#' || strpbrk(argv[i], " \t\r\n"))
            return moe_fail(err, MOE_E_INVALID, "\"%s\" is not one word, or starts with #",
                            argv[i]);
        if (i == 1)
            moe_buf_printf(line, "%s %s", argv[i], entry);
        else
            moe_buf_printf(line, " %s", argv[i]);
    }
    return check(line, secret, err);
}

/* Some editors leave the last line open, and what is appended would become part of it. */
static bool output_ends_in_mid_line(void)
{
    struct stat status;
    if (fstat(STDOUT_FILENO, &status) || !S_ISREG(status.st_mode) || !status.st_size)
        return false;
    FILE *file = fopen("/proc/self/fd/1", "re"); /* the shell opened it for writing only */
    if (!file)
        return true;
    const bool open_line = fseek(file, -1, SEEK_END) || getc(file) != '\n';
    fclose(file);
    return open_line;
}

int moectl_key(int argc, char **argv)
{
    if (argc < 2 || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
        return show_usage(usage, argc > 1);

    char secret[MOE_SECRET_SIZE];
    moe_buf line = {0};
    moe_error err;
    int status = 0;
    if (make_line(argc, argv, &line, secret, &err)) {
        fprintf(stderr, "moectl key: %s\n", err.message);
        status = err.kind == MOE_E_INVALID ? MOECTL_USAGE : MOECTL_FAILED;
    } else if (printf("%s%s\n", output_ends_in_mid_line() ? "\n" : "", line.data) < 0 ||
               fflush(stdout)) {
        perror("moectl key: cannot write the line");
        status = MOECTL_FAILED;
    } else {
        /* A comment, so that `2>&1` into the file at least leaves it valid. */
        fprintf(stderr, "# Shown only now, the client's secret: %s\n", secret);
    }
    moe_buf_free(&line);
    return status;
}
