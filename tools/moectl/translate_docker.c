/* The options of `docker run` that say where a container's files, ports and cards are outside. */
#include <ctype.h>

#include "tools/moectl/translate.h"

/* All others take a value. */
#define SWITCHES                                                                       \
    "rm d i t it ti dt td itd dit P detach interactive tty init privileged read-only " \
    "no-healthcheck oom-kill-disable publish-all replace q quiet"

static int read_mount(translation *t, const char *value)
{
    const char *source = NULL, *target = NULL;
    items fields = {0};
    if (split(t, value, ",", &fields) < 0)
        return -1;
    for (int i = 0; i < fields.count; i++) {
        const int size = (int)assigned_name(fields.of[i]);
        const char *key = format(t, "%.*s", size, fields.of[i]);
        if (listed(key, "source src"))
            source = fields.of[i] + size + 1;
        if (listed(key, "target destination dst"))
            target = fields.of[i] + size + 1;
    }
    if (source && target)
        add_option(t, VOLUME, "--mount", format(t, "%s:%s", source, target));
    return 0;
}

static int read_option(translation *t, const char *name, const char *value)
{
    const char *cards = is(name, "gpus") ? strstr(value, "device=") : NULL;
    if (is(name, "mount"))
        return read_mount(t, value);
    if (listed(name, "v volume"))
        add_option(t, VOLUME, "--volume", value);
    if (listed(name, "p publish"))
        add_option(t, PUBLISHED_PORT, "--publish", value);
    if (listed(name, "e env") && assigned_name(value))
        read_variable(t, value);
    else if (listed(name, "e env") && !strchr(value, '='))
        add_note(t, TO_DO, value, "docker took its value from the shell; give it as NAME=VALUE");
    if (is(name, "env-file"))
        add_note(t, TO_DO, "--env-file", "it was not read; paste its lines before the command");
    if (cards) {
        cards += strlen("device=");
        add_option(t, VISIBLE_CARDS, "--gpus", format(t, "%.*s", (int)strcspn(cards, "\""), cards));
    }
    return 0;
}

/* From the p, v or e of -p8000:8080, -dp 8000:8080 and the like, or NULL. */
static const char *short_option(const char *word)
{
    const char *letter = word + strspn(word, "dit");
    return *letter && strchr("pve", *letter) && !islower((unsigned char)letter[1]) ? letter : NULL;
}

int read_docker(translation *t, const char *const *words, int count)
{
    int at = 0;
    while (at < count && looks_like_flag(words[at])) {
        const char *word = words[at] + dashes_at(words[at]), *attached = strchr(word, '=');
        const char *name = format(t, "%.*s", (int)strcspn(word, "="), word);
        const char *letter = short_option(word);
        if (letter) {
            name = format(t, "%c", *letter);
            attached = letter[1] && letter[1] != '=' ? letter : attached;
        }
        if (++at == count || listed(name, SWITCHES))
            continue;
        if (read_option(t, name, attached ? attached + 1 : words[at++]) < 0)
            return -1;
    }
    if (at == count)
        return moe_fail(&t->err, MOE_E_INVALID, "\"docker run\" names no image");
    add_note(t, UNNEEDED, "docker run", "paths and ports below are those outside the container");

    /* The image, and what tells it to run the server. */
    while (at < count && (!looks_like_flag(words[at]) || is(words[at], "--server")))
        at++;
    return at;
}
