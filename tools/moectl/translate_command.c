/* Finds llama-server among the pasted commands, and sorts its variables and flags by what becomes
 * of them. */
#include <ctype.h>

#include "tools/moectl/translate.h"

/* What may stand before the program, with arguments of its own. */
#define WRAPPERS \
    "sudo env nohup time exec nice ionice chrt taskset numactl stdbuf setsid call start PS cmd:"

/* A space, where a flag and its value were quoted as one argument. */
#define BEFORE_VALUE "= "

/* As in "(base) me@box llama %". */
#define LONGEST_PROMPT 5

typedef struct command {
    const char *const *words;
    int count;
} command;

static bool is_prompt(const char *word)
{
    return moe_ends_with(word, "$") || moe_ends_with(word, ">") || moe_ends_with(word, "#") ||
           listed(word, "% \u276f");
}

static bool is_server(const char *word)
{
    const char *name = word + strlen(word);
    while (name > word && !strchr("/\\=", name[-1]))
        name--;
    return !looks_like_flag(word) &&
           (moe_starts_with(name, "llama-server") || listed(name, "server server.exe"));
}

static bool is_docker(command c, int at)
{
    return at + 1 < c.count && listed(c.words[at], "docker podman") && is(c.words[at + 1], "run");
}

static bool is_assignment(const char *word)
{
    return assigned_name(word) && !moe_starts_with(word, "ExecStart=");
}

/* How many words at the start belong to a shell's prompt. */
static int prompt_size(command c)
{
    for (int i = 0; i < c.count && i < LONGEST_PROMPT && !looks_like_flag(c.words[i]); i++) {
        if (is_prompt(c.words[i]) && !is_assignment(c.words[i]))
            return i + 1;
        if (is_docker(c, i))
            break; /* an <image> that follows is no prompt */
    }
    return 0;
}

/* Where llama-server or its `docker run` stands, or -1. */
static int find_program(command c)
{
    bool wrapped = false;
    for (int i = prompt_size(c); i < c.count; i++) {
        if (is_assignment(c.words[i]) || is_prompt(c.words[i]))
            continue;
        if (is_server(c.words[i]) || is_docker(c, i))
            return i;
        wrapped |= listed(c.words[i], WRAPPERS);
        if (!wrapped)
            break;
    }
    return -1;
}

static int find_first_flag(command c)
{
    for (int i = 0; i < c.count; i++)
        if (looks_like_flag(c.words[i]))
            return i;
    return c.count;
}

/* "--n_gpu_layers=9" and the like, in the table's spelling. */
static char *flag_name(translation *t, const char *word)
{
    word += dashes_at(word);
    char *name = format(t, "%.*s", (int)strcspn(word, BEFORE_VALUE), word), *to = name;
    for (const char *at = name; *at;) {
        const size_t dash = *at == '_' ? 1 : dashes_at(at);
        *to++ = *(dash ? "-" : at);
        at += dash ? dash : 1;
    }
    *to = '\0';
    return name;
}

/* A blog makes "-1" into a long dash too. */
static const char *plain_value(translation *t, const char *value)
{
    const char *digits = value + dashes_at(value);
    const bool negative = digits > value && *digits && !digits[strspn(digits, "0123456789.")];
    return negative ? format(t, "-%s", digits) : value;
}

static void take(translation *t, const flag *found, const char *name, const char *value)
{
    const flag_group *group = found->group;
    if (group->topic == NO_TOPIC)
        add_note(t, group->kind, name, group->text);
    else
        add_option(t, group->topic, name, group->text ? group->text : plain_value(t, value));
}

void read_variable(translation *t, const char *assignment)
{
    const char *name = format(t, "%.*s", (int)assigned_name(assignment), assignment);
    const char *value = assignment + strlen(name) + 1;
    /* Only variables have "_" in the table. A script's own path=... is not --path. */
    flag found = strchr(name, '_') ? find_flag(name) : (flag){0};
    if (!found.group && moe_starts_with(name, "LLAMA_ARG_")) {
        char *lower = flag_name(t, name + strlen("LLAMA_ARG_"));
        for (char *at = lower; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        found = find_flag(lower);
        if (found.group && !found.most_values && means_off(value)) {
            const flag opposite = find_flag(format(t, "no-%s", lower));
            if (opposite.group) {
                found = opposite;
                value = "on";
            }
        }
    }

    if (found.group && !found.most_values && means_off(value))
        add_note(t, UNNEEDED, name, "it was off");
    else if (found.group)
        take(t, &found, name, value);
    else if (moe_starts_with(name, "GGML_") || moe_starts_with(name, "OMP_"))
        add_note(t, UNNEEDED, name, "it tunes a library that is not used");
    else if (moe_starts_with(name, "LLAMA_") || moe_starts_with(name, "CUDA_"))
        add_note(t, UNKNOWN, name, "left out");
}

bool is_known_flag(translation *t, const char *word)
{
    return looks_like_flag(word) && find_flag(flag_name(t, word)).group;
}

/* Returns how many words it took. No note quotes a flag's value, which may be a secret. */
static int read_flag(translation *t, command c)
{
    const char *name = flag_name(t, c.words[0]), *attached = strpbrk(c.words[0], BEFORE_VALUE);
    const bool is_short = c.words[0][0] == '-' && dashes_at(c.words[0]) == 1;
    const char *shown = format(t, "%s%s", is_short ? "-" : "--", name);
    const flag found = find_flag(name);
    const char *value = attached ? attached + 1 : NULL;

    int taken = 1;
    for (int values = attached != NULL; !found.group || values < found.most_values; values++) {
        const bool needed = values < found.least_values;
        if (taken < c.count &&
            !(needed ? is_known_flag(t, c.words[taken]) : looks_like_flag(c.words[taken]))) {
            value = value ? value : c.words[taken];
            taken++;
        } else if (needed) {
            return moe_fail(&t->err, MOE_E_INVALID, "%s lacks a value", shown);
        } else {
            break;
        }
    }
    if (!found.group)
        add_note(t, UNKNOWN, shown, "left out");
    else if (attached && !found.most_values && !means_on(value))
        return moe_fail(&t->err, MOE_E_INVALID, "%s takes no value", shown);
    else
        take(t, &found, shown, value ? value : "on");
    return taken;
}

static int read_flags(translation *t, command c)
{
    const char *previous = "";
    while (c.count > 0) {
        int taken = 1;
        if (looks_like_flag(c.words[0])) {
            previous = flag_name(t, c.words[0]);
            taken = read_flag(t, c);
        } else if (needs_shell(c.words[0])) {
            add_note(t, TO_DO, format(t, "a variable after \"%s\"", previous),
                     "its value is not known; put its flags into the command and translate again");
        } else if (!is(c.words[0], "--")) {
            add_note(t, UNKNOWN, format(t, "a word after \"%s\"", previous),
                     "left out; a value with spaces needs quotes");
        }
        if (taken < 0)
            return -1;
        c = (command){c.words + taken, c.count - taken};
    }
    return 0;
}

static command command_at(const translation *t, int first)
{
    command c = {t->words + first, 0};
    while (first + c.count < t->word_count && c.words[c.count])
        c.count++;
    return c;
}

/* The command that names the server, or else the last with a flag, or else the last. */
static int choose_command(translation *t, command *chosen)
{
    int best = 0;
    for (int first = 0; first < t->word_count; first += command_at(t, first).count + 1) {
        const command c = command_at(t, first);
        const int rank = find_program(c) >= 0 ? 2 : find_first_flag(c) < c.count;
        if (rank == 2 && best == 2)
            return moe_fail(&t->err, MOE_E_INVALID,
                            "there are several commands; translate one at a time");
        if (rank >= best) {
            best = rank;
            *chosen = c;
        }
    }
    return 0;
}

/* What stands around the command is left out, but not in silence where it may have mattered. */
static void note_surroundings(translation *t, command c, int program)
{
    for (int i = 0; i < program; i++)
        if (listed(c.words[i], "taskset numactl nice chrt"))
            add_note(t, TO_DO, c.words[i], "start nginx under it, if you still want it");
    for (const char *const *word = c.words + c.count; word < t->words + t->word_count; word++)
        if (*word && is_known_flag(t, *word))
            add_note(t, TO_DO, format(t, "\"%s\"", flag_name(t, *word)),
                     "this flag came after the command's end, and is left out");
}

static void follow_folders(translation *t, command server)
{
    for (int first = 0; t->words + first < server.words; first += command_at(t, first).count + 1) {
        const command c = command_at(t, first);
        const int at = prompt_size(c);
        if (at < c.count && listed(c.words[at], "cd CD pushd"))
            change_folder(t, at + 1 < c.count ? c.words[c.count - 1] : "~");
    }
}

static int refuse_arrays(translation *t)
{
    for (const char *const *word = t->words; word < t->words + t->word_count; word++)
        if (*word && (strstr(*word, "[@]}") || strstr(*word, "[*]}")))
            return moe_fail(&t->err, MOE_E_INVALID,
                            "a bash array is not read; put its words into the command");
    return 0;
}

int read_command(translation *t)
{
    command c = {t->words, 0};
    if (refuse_arrays(t) < 0 || choose_command(t, &c) < 0)
        return -1;
    follow_folders(t, c);
    const int program = find_program(c);
    int first = program >= 0 ? program + 1 : find_first_flag(c);

    /* Flags come later, and so win over variables. */
    for (const char *const *word = t->words; word < c.words + first; word++)
        if (*word && is_assignment(*word))
            read_variable(t, *word);
    if (program < 0 && first == c.count && !t->option_count)
        return moe_fail(&t->err, MOE_E_INVALID, "there is no llama-server command or flag in that");

    note_surroundings(t, c, program);
    if (program >= 0 && is_docker(c, program)) {
        const int taken = read_docker(t, c.words + program + 2, c.count - program - 2);
        if (taken < 0)
            return -1;
        first = program + 2 + taken;
    }
    return read_flags(t, (command){c.words + first, c.count - first});
}
