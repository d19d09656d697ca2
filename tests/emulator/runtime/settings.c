#include "tests/emulator/runtime/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "tests/emulator/execute.h"
#include "tests/emulator/runtime/report.h"

static const emu_model models[] = {
    {"gtx1660ti", "NVIDIA GeForce GTX 1660 Ti", 75, 24, 1024, 64 * EMU_KIB, 6 * EMU_GIB, false},
    {"gtx1080", "NVIDIA GeForce GTX 1080", 61, 20, 2048, 48 * EMU_KIB, 8 * EMU_GIB, false},
    {"rtx2060", "NVIDIA GeForce RTX 2060", 75, 30, 1024, 64 * EMU_KIB, 6 * EMU_GIB, false},
    {"t4", "Tesla T4", 75, 40, 1024, 64 * EMU_KIB, 15 * EMU_GIB, false},
    {"a100", "NVIDIA A100-SXM4-80GB", 80, 108, 2048, 163 * EMU_KIB, 80 * EMU_GIB, false},
    {"rtx3060", "NVIDIA GeForce RTX 3060", 86, 28, 1536, 99 * EMU_KIB, 12 * EMU_GIB, false},
    {"rtx4060ti", "NVIDIA GeForce RTX 4060 Ti", 89, 34, 1536, 99 * EMU_KIB, 16 * EMU_GIB, false},
    {"h100", "NVIDIA H100 80GB HBM3", 90, 132, 2048, 227 * EMU_KIB, 80 * EMU_GIB, false},
    {"rtx5060ti", "NVIDIA GeForce RTX 5060 Ti", 120, 36, 1536, 99 * EMU_KIB, 16 * EMU_GIB, false},
    {"rtx5090", "NVIDIA GeForce RTX 5090", 120, 170, 1536, 99 * EMU_KIB, 32 * EMU_GIB, false},
    {"spark", "NVIDIA GB10", 121, 48, 1536, 99 * EMU_KIB, 128 * EMU_GIB, true},
};

emu_settings_type emu_settings = {
    .cards = {{.model = &models[0], .total = 6 * EMU_GIB}},
    .card_count = 1,
    .context_bytes = EMU_BY_CARD,
    .cublas_bytes = 66 * EMU_MIB,
    .driver = 13000,
    .races = true,
};

/* A setting is one of a number, a text, or the index of one of its choices. */
static const struct {
    const char *key;
    size_t *number;
    const char **text;
    int *index;
    const char *choices[4];
} words[] = {
    {"context", .number = &emu_settings.context_bytes},
    {"cublas", .number = &emu_settings.cublas_bytes},
    {"driver", .number = &emu_settings.driver},
    {"seed", .number = &emu_settings.seed},
    {"fail_pinning", .number = &emu_settings.fail_pinning},
    {"fail_allocation", .number = &emu_settings.fail_allocation},
    {"fail_launch", .number = &emu_settings.fail_launch},
    {"report", .text = &emu_settings.report},
    {"fail_file", .text = &emu_settings.fail_file},
    {"hang_file", .text = &emu_settings.hang_file},
    {"busy_file", .text = &emu_settings.busy_file},
    {"wrong_kernel", .text = &emu_settings.wrong_kernel},
    {"slow_kernel", .text = &emu_settings.slow_kernel},
    {"streams", .index = &emu_settings.streams, .choices = {"late", "eager", "shuffled", "copies"}},
    {"order", .index = &emu_settings.order, .choices = {"forward", "reverse", "shuffled"}},
    {"code", .index = &emu_settings.no_code, .choices = {"any", "none"}},
    {"kernels", .index = &emu_settings.skip_kernels, .choices = {"run", "skip"}},
    {"rounding", .index = &emu_settings.rough, .choices = {"accurate", "rough"}},
    {"races", .index = &emu_settings.races, .choices = {"off", "on"}},
    {"shared", .index = &emu_settings.shared, .choices = {"off", "on"}},
    {"display", .index = &emu_settings.display, .choices = {"off", "on"}},
    {"traffic", .index = &emu_settings.traffic, .choices = {"off", "on"}},
    {"trace", .index = &emu_settings.trace, .choices = {"off", "on"}},
};

static size_t read_number(const char *text)
{
    static const char units[] = "kmg";
    if (!strcmp(text, "none"))
        return 0;
    char *end;
    const size_t number = strtoull(text, &end, 10);
    const char *unit = *end && !end[1] ? strchr(units, *end) : NULL;
    if (!isdigit((unsigned char)*text) || (*end && !unit))
        emu_die("MOE_EMULATOR: \"%s\" is not a number", text);
    return unit ? number << 10 * (unit - units + 1) : number;
}

static emu_card_setting read_card(char *text)
{
    const char *key = strsep(&text, ":"), *total = strsep(&text, ":");
    for (const emu_model *model = models; model < models + MOE_COUNT(models); model++)
        if (!strcmp(model->key, key))
            return (emu_card_setting){model, total && *total ? read_number(total) : model->memory,
                                      text ? read_number(text) : 0};
    emu_die("MOE_EMULATOR: there is no card \"%s\"", key);
}

static void read_cards(char *list)
{
    emu_settings.card_count = 0;
    if (!strcmp(list, "none"))
        return;
    while (list) {
        if (emu_settings.card_count == EMU_MAX_CARDS)
            emu_die("MOE_EMULATOR: more than %d cards", EMU_MAX_CARDS);
        emu_settings.cards[emu_settings.card_count++] = read_card(strsep(&list, ","));
    }
}

static int read_choice(const char *key, const char *const *choices, const char *value)
{
    for (int i = 0; i < MOE_COUNT(words[0].choices) && choices[i]; i++)
        if (!strcmp(choices[i], value))
            return i;
    emu_die("MOE_EMULATOR: %s cannot be \"%s\"", key, value);
}

static void read_word(const char *key, char *value)
{
    if (!value || !*value)
        emu_die("MOE_EMULATOR: \"%s\" has no value", key);
    if (!strcmp(key, "cards")) {
        read_cards(value);
        return;
    }
    int i = 0;
    while (i < MOE_COUNT(words) && strcmp(words[i].key, key))
        i++;
    if (i == MOE_COUNT(words))
        emu_die("MOE_EMULATOR: there is no setting \"%s\"", key);
    if (words[i].number)
        *words[i].number = read_number(value);
    else if (words[i].text)
        *words[i].text = value;
    else
        *words[i].index = read_choice(key, words[i].choices, value);
}

void emu_read_settings(void)
{
    static char copy[4096]; /* the texts point into it */
    const char *given = getenv("MOE_EMULATOR");
    if (!given)
        return;
    if (strlen(given) >= sizeof(copy))
        emu_die("MOE_EMULATOR is too long");
    for (char *rest = memcpy(copy, given, strlen(given) + 1); rest;) {
        char *value = strsep(&rest, " ");
        if (!*value)
            continue;
        const char *key = strsep(&value, "=");
        read_word(key, value);
    }
    if (emu_settings.shared && !emu_settings.report)
        emu_die("MOE_EMULATOR: shared=on needs a report");
    emu_rough = emu_settings.rough;
}
