/* moectl translate: a llama-server command as an nginx configuration. */
#include "tools/moectl/translate.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "tools/moectl/commands.h"

#define LONGEST_INPUT (1 << 20)

static const char usage[] =
    "Usage: moectl translate [--keep-placement] -- ARGUMENT... > nginx.conf\n"
    "       moectl translate [--keep-placement] < COMMAND_FILE\n\n"
    "Prints the nginx configuration for a llama-server command. Comments at its top say which\n"
    "flags are no longer needed or not supported. The command may be pasted as it was published:\n"
    "as arguments, as one quoted string or on standard input, also with \"docker run\".\n\n"
    "  --keep-placement  write cards, layers, threads and the batch as directives; otherwise they\n"
    "                    are comments, and the engine chooses\n";

static int read_input(translation *t)
{
    if (isatty(STDIN_FILENO))
        fputs("Paste the command, then press Enter and Ctrl-D.\n", stderr);
    char *text = calloc(1, LONGEST_INPUT + 1);
    if (!text)
        return moe_fail_memory(&t->err);
    const size_t size = fread(text, 1, LONGEST_INPUT, stdin);
    int status;
    if (ferror(stdin))
        status = moe_fail(&t->err, MOE_E_SYSTEM, "cannot read the command: %s", strerror(errno));
    else if (size == LONGEST_INPUT)
        status = moe_fail(&t->err, MOE_E_INVALID, "the input is too long for a command");
    else if (strlen(text) < size)
        status = moe_fail(&t->err, MOE_E_INVALID, "the command is not UTF-8 text");
    else
        status = read_text(t, text);
    free(text);
    return status;
}

static int read_words(translation *t, int count, char **arguments)
{
    if (count == 0 || (count == 1 && is(arguments[0], "-")))
        return read_input(t);
    return count == 1 ? read_text(t, arguments[0]) : read_arguments(t, count, arguments);
}

static int print_translation(translation *t)
{
    moe_buf notes = {0}, body = {0};
    int status = write_configuration(t, &body);
    moe_buf_puts(&notes, "# Translated from a llama-server command.\n");
    write_notes(t, &notes);
    if (status == 0 && (notes.failed || body.failed))
        status = moe_fail_memory(&t->err);
    if (status == 0 && (printf("%s\n%s", notes.data, body.data) < 0 || fflush(stdout)))
        status = moe_fail(&t->err, MOE_E_SYSTEM, "cannot write the result: %s", strerror(errno));
    moe_buf_free(&notes);
    moe_buf_free(&body);
    return status;
}

int moectl_translate(int argc, char **argv)
{
    if (argc > 1 && listed(argv[1], "--help -h")) {
        fputs(usage, stdout);
        return 0;
    }
    translation *t = calloc(1, sizeof(*t));
    if (!t) {
        perror("moectl translate");
        return MOECTL_FAILED;
    }
    t->keeps_placement = argc > 1 && is(argv[1], "--keep-placement");
    int first = 1 + t->keeps_placement, status = 0;
    first += first < argc && is(argv[first], "--");
    if (read_words(t, argc - first, argv + first) < 0 || read_command(t) < 0 ||
        print_translation(t) < 0) {
        moe_utf8_mask(t->err.message);
        fprintf(stderr, "moectl translate: %s\n", t->err.message);
        status = t->err.kind == MOE_E_INVALID ? MOECTL_USAGE : MOECTL_FAILED;
    }
    free_strings(t);
    free(t);
    return status;
}
