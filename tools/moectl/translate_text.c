/* Strings, and the two ways in which a user's text enters a configuration: quoted, or as a note. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"
#include "tools/moectl/commands.h"
#include "tools/moectl/translate.h"

/* nginx reads a word, and also a comment, into 4096 bytes. Escapes may double a word. */
#define LONGEST_ARGUMENT 2000
#define LONGEST_SUBJECT 200

#define COLUMNS 100

struct kept {
    struct kept *next;
    char text[];
};

static char *allocate(translation *t, size_t size)
{
    struct kept *kept = calloc(1, sizeof(*kept) + size + 1);
    if (!kept) {
        fputs("moectl translate: out of memory\n", stderr);
        exit(MOECTL_FAILED);
    }
    kept->next = t->kept;
    t->kept = kept;
    return kept->text;
}

char *format(translation *t, const char *pattern, ...)
{
    va_list values;
    va_start(values, pattern);
    const size_t size = (size_t)vsnprintf(NULL, 0, pattern, values);
    va_end(values);
    char *text = allocate(t, size);
    va_start(values, pattern);
    vsnprintf(text, size + 1, pattern, values);
    va_end(values);
    return text;
}

void free_strings(translation *t)
{
    while (t->kept) {
        struct kept *next = t->kept->next;
        free(t->kept);
        t->kept = next;
    }
}

bool listed(const char *word, const char *list)
{
    for (const char *at = list; *at; at += strspn(at, " ")) {
        const moe_str entry = {at, strcspn(at, " ")};
        if (moe_str_is(entry, word))
            return true;
        at += entry.size;
    }
    return false;
}

int add_item(translation *t, items *list, const char *item)
{
    if (list->count == MAX_ITEMS)
        return moe_fail(&t->err, MOE_E_INVALID, "a list has more than %d items", MAX_ITEMS);
    list->of[list->count++] = item;
    return 0;
}

int split(translation *t, const char *text, const char *separators, items *list)
{
    while (*(text += strspn(text, separators))) {
        const int size = (int)strcspn(text, separators);
        if (add_item(t, list, format(t, "%.*s", size, text)) < 0)
            return -1;
        text += size;
    }
    return 0;
}

const char *quoted(translation *t, const char *word)
{
    static const char special[] = "\"\\\n\r\t", escapes[] = "\"\\nrt";
    if (strlen(word) > LONGEST_ARGUMENT) {
        moe_fail(&t->err, MOE_E_INVALID, "a value of %zu bytes is too long for nginx",
                 strlen(word));
        return NULL;
    }
    if (*word && !strpbrk(word, special) && !strpbrk(word, " ';{}#$"))
        return word;

    char *text = allocate(t, 2 * strlen(word) + 2), *at = text;
    *at++ = '"';
    for (; *word; word++) {
        const char *found = strchr(special, *word);
        if (found)
            *at++ = '\\';
        *at++ = *(found ? &escapes[found - special] : word);
    }
    *at = '"';
    return text;
}

void add_note(translation *t, note_kind kind, const char *subject, const char *reason)
{
    char *line = format(t, "%.*s", LONGEST_SUBJECT, subject);
    moe_utf8_mask(line);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    for (const note *old = t->notes; old < t->notes + t->note_count; old++)
        if (is(old->subject, line) && is(old->reason, reason))
            return;
    if (t->note_count < MOE_COUNT(t->notes))
        t->notes[t->note_count++] = (note){kind, line, reason};
}

static void write_wrapped(moe_buf *out, const char *text)
{
    size_t line = out->size;
    moe_buf_puts(out, "#  ");
    for (const char *at = text; *at; at += strspn(at, " ")) {
        const size_t size = strcspn(at, " ");
        if (at > text && out->size - line + 1 + size > COLUMNS) {
            line = out->size + 1;
            moe_buf_puts(out, "\n#      ");
        }
        moe_buf_printf(out, " %.*s", (int)size, at);
        at += size;
    }
    moe_buf_putc(out, '\n');
}

void write_notes(translation *t, moe_buf *out)
{
    static const char *const headings[] = {
        [TO_DO] = "To do",
        [DIFFERENT] = "Works differently",
        [UNNEEDED] = "No longer needed",
        [UNSUPPORTED] = "Not supported",
        [UNKNOWN] = "Unknown",
    };
    for (note_kind kind = TO_DO; kind <= UNKNOWN; kind++) {
        int written = 0;
        for (const note *entry = t->notes; entry < t->notes + t->note_count; entry++) {
            if (entry->kind != kind)
                continue;
            if (!written++)
                moe_buf_printf(out, "#\n# %s:\n", headings[kind]);
            write_wrapped(out, format(t, "%s: %s", entry->subject, entry->reason));
        }
    }
}
