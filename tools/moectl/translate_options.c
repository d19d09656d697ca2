/* The flags that have a translation, and their values as switches, numbers and paths. */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "tools/moectl/translate.h"

/* Paths, names and secrets have no default, and a "$" may be part of them. */
static bool is_text(flag_topic topic, const char *value)
{
    static const flag_topic texts[] = {
        MODEL,   ALIAS,        TEMPLATE,    DRAFT_MODEL,     TOWER,    SAVED_SLOTS, STATIC_FILES,
        API_KEY, API_KEY_FILE, CERTIFICATE, CERTIFICATE_KEY, LOG_FILE, VOLUME};
    for (int i = 0; i < MOE_COUNT(texts); i++)
        if (topic == texts[i])
            return true;
    return topic == TEMPLATE_VARIABLES && *value == '{';
}

void add_option(translation *t, flag_topic topic, const char *name, const char *value)
{
    if (needs_shell(value) && !is_text(topic, value)) {
        add_note(t, TO_DO, name,
                 "only your shell knows its value, so the default is used; write the value into "
                 "the command and translate again");
        return;
    }
    /* Each comes from a word of its own, so there is room. */
    t->options[t->option_count++] = (option){topic, name, value};
}

const option *last(const translation *t, flag_topic topic)
{
    for (int i = t->option_count - 1; i >= 0; i--)
        if (t->options[i].topic == topic)
            return &t->options[i];
    return NULL;
}

bool means_on(const char *value)
{
    return listed(value, "on 1 true enabled");
}

bool means_off(const char *value)
{
    return listed(value, "off 0 false disabled");
}

int read_number(translation *t, flag_topic topic, int *number)
{
    const option *given = last(t, topic);
    if (!given)
        return 0;
    char *end;
    const long value = strtol(given->value, &end, 10);
    if (end == given->value || *end || value < -INT_MAX || value > INT_MAX)
        return moe_fail(&t->err, MOE_E_INVALID, "%s: \"%.64s\" is not a whole number", given->name,
                        given->value);
    *number = (int)value;
    return 0;
}

/* By the volume, OUTSIDE:INSIDE[:OPTIONS], that holds most of the path. */
static const char *outside_container(translation *t, const char *path)
{
    const char *found = path;
    size_t longest = 0;
    for (const option *o = t->options; o < t->options + t->option_count; o++) {
        const char *colon = o->topic == VOLUME ? strstr(o->value, ":/") : NULL;
        if (!colon)
            continue;
        size_t size = strcspn(colon + 1, ":");
        size -= colon[size] == '/';
        if (size <= longest || strncmp(path, colon + 1, size) != 0 ||
            (path[size] && path[size] != '/'))
            continue;
        longest = size;
        const int outside = (int)(colon - o->value) - (colon > o->value && colon[-1] == '/');
        found = format(t, "%.*s%s", outside, o->value, path + size);
    }
    return found;
}

/* nginx would start a relative path at its own folder. */
static const char *absolute(translation *t, const char *path)
{
    char folder[PATH_MAX];
    const char *home = getenv("HOME");
    if (moe_starts_with(path, "~/") && home)
        return format(t, "%s%s", home, path + 1);
    const bool foreign = strchr("$%", *path) || (isalpha((unsigned char)*path) && path[1] == ':');
    if (*path == '/' || foreign)
        return path;
    const char *start = t->folder ? t->folder : getcwd(folder, sizeof(folder));
    if (!start)
        return path;
    return format(t, "%s%s%s", start, moe_ends_with(start, "/") ? "" : "/",
                  path + (moe_starts_with(path, "./") ? 2 : 0));
}

void change_folder(translation *t, const char *path)
{
    const char *folder = absolute(t, is(path, "~") ? "~/" : path);
    if (needs_shell(path) || strchr(path, '%') || is(path, "-") || strlen(folder) >= PATH_MAX)
        add_note(t, TO_DO, "cd", "its folder is not known; check the paths below");
    else
        t->folder = folder;
}

const char *path_of(translation *t, const option *given)
{
    const char *path = absolute(t, outside_container(t, given->value));
    const bool made_by_nginx =
        given->topic == LOG_FILE || given->topic == SAVED_SLOTS || given->topic == HOST;
    if (!made_by_nginx && access(path, F_OK) != 0)
        add_note(t, TO_DO, given->name, "its path was not found on this machine; correct it below");
    return path;
}
