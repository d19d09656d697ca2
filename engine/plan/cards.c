/* Which cards a model's engines use, and how much they may take of each. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/plan/draft.h"

/* What `auto` leaves free: for the driver's own growth, and for a desktop's windows. */
#define MARGIN (64 * MIB)
#define DISPLAY_MARGIN (384 * MIB)

/* Adds a sentence to `passed_over`. */
MOE_PRINTF(2) static void pass_over(moe_allotment *plan, const char *format, ...)
{
    char sentence[sizeof(plan->passed_over)];
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof(sentence), format, args);
    va_end(args);
    const size_t used = strlen(plan->passed_over);
    snprintf(plan->passed_over + used, sizeof(plan->passed_over) - used, "%s%.*s", used ? "; " : "",
             (int)excess(sizeof(plan->passed_over) - 1, used + (used ? 2 : 0)), sentence);
}

typedef struct hand {
    int count;
    moe_lease leases[MOE_MAX_GPUS];
} hand;

static void take(hand *cards, const moe_allotment *plan, int number)
{
    cards->leases[cards->count++] =
        (moe_lease){.card = &plan->cards->list[number], .number = number};
}

static int fail_unknown(const moe_cards *cards, const char *name, const char *why, moe_error *err)
{
    char known[400] = "";
    for (int i = 0, used = 0; i < cards->count && used < (int)sizeof(known); i++)
        used += snprintf(known + used, sizeof(known) - (size_t)used, "%s%d is %s (%s)",
                         i ? ", " : "", i, cards->list[i].name, cards->list[i].uuid);
    return moe_fail(err, MOE_E_INVALID, "\"devices\" names GPU %s, but %s: %s", name, why, known);
}

/* Returns the card's number. */
static int find_named(const moe_cards *cards, const moe_card_name *name, moe_error *err)
{
    char number[16];
    snprintf(number, sizeof(number), "%d", name->number);
    const char *text = name->uuid[0] ? name->uuid : number;
    if (!cards->count)
        return moe_fail(err, MOE_E_INVALID, "\"devices\" names GPU %s, but %s", text,
                        cards->why_none);

    int found = -1;
    for (int i = 0; i < cards->count; i++) {
        if (name->uuid[0] ? strncasecmp(cards->list[i].uuid, text, strlen(text)) != 0
                          : i != name->number)
            continue;
        if (found >= 0)
            return fail_unknown(cards, text, "several cards' UUIDs start so", err);
        found = i;
    }
    if (found < 0)
        return fail_unknown(cards, text, "there is no such card", err);
    if (cards->list[found].unusable[0])
        return moe_fail(err, MOE_E_INVALID,
                        "\"devices\" names GPU %s (%s), which cannot be used: %s", text,
                        cards->list[found].name, cards->list[found].unusable);
    return found;
}

static int take_named(hand *cards, const moe_allotment *plan, moe_error *err)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    for (int i = 0; i < gpu->name_count; i++) {
        const int number = find_named(plan->cards, &gpu->names[i], err);
        if (number < 0)
            return -1;
        for (int earlier = 0; earlier < i; earlier++)
            if (cards->leases[earlier].number == number)
                return moe_fail(err, MOE_E_INVALID, "\"devices\" names GPU %d twice", number);
        take(cards, plan, number);
    }
    return 0;
}

static void take_usable(hand *cards, moe_allotment *plan, unsigned dropped)
{
    if (!plan->cards->count)
        pass_over(plan, "%s", plan->cards->why_none);
    for (int i = 0; i < plan->cards->count; i++) {
        const moe_gpu_info *card = &plan->cards->list[i];
        if (card->unusable[0])
            pass_over(plan, "GPU %d (%s) cannot be used: %s", i, card->name, card->unusable);
        else if (dropped & 1U << i)
            pass_over(plan, "GPU %d (%s) has too little memory left for this model", i, card->name);
        else
            take(cards, plan, i);
    }
}

/* A card whose share is 0 is not used. */
static int apply_shares(hand *cards, const moe_gpu_settings *gpu, moe_error *err)
{
    if (!gpu->share_count)
        return 0;
    if (gpu->share_count != cards->count)
        return moe_fail(err, MOE_E_INVALID,
                        "\"tensor_split\" needs a share for each card: it has %d, and the usable "
                        "cards are %d",
                        gpu->share_count, cards->count);
    cards->count = 0;
    for (int i = 0; i < gpu->share_count; i++) {
        cards->leases[i].share = gpu->shares[i];
        if (gpu->shares[i] > 0)
            cards->leases[cards->count++] = cards->leases[i];
    }
    return 0;
}

static int set_bounds(moe_engine_plan *engine, const moe_allotment *plan, int cards, moe_error *err)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    const moe_shape *shape = &plan->weights->shape;
    const int layers = gpu->layers < 0 ? shape->layers : moe_least(gpu->layers, shape->layers);
    const int experts = shape->layers - moe_least(gpu->cpu_experts, shape->layers);
    if (!shape->experts)
        engine->experts = (moe_bounds){0, 0};
    else if (gpu->cpu_experts < 0)
        engine->experts = (moe_bounds){0, layers};
    else if (experts <= layers)
        engine->experts = (moe_bounds){experts, experts};
    else
        return moe_fail(err, MOE_E_INVALID,
                        "\"gpu_layers %d\" leaves %d of the %d layers on the CPU with their "
                        "experts, so \"cpu_experts %d\" is too few",
                        layers, shape->layers - layers, shape->layers, gpu->cpu_experts);

    if (cards > layers && (gpu->name_count || gpu->share_count))
        return moe_fail(err, MOE_E_INVALID,
                        "each of the %d cards needs a layer, but %s has only %d", cards,
                        layers < shape->layers ? "\"gpu_layers\"" : "the model", layers);
    cards = moe_least(cards, layers);
    engine->capacity.placement = (moe_placement){.gpu_count = cards, .cpu_kv = gpu->cpu_kv};
    /* No experts go on a card before all the dense weights that may. */
    const bool optional = gpu->layers < 0 && !engine->experts.least;
    engine->layers = (moe_bounds){optional ? cards : layers, layers};
    return 0;
}

static int deal(moe_allotment *plan, const hand *cards, moe_error *err)
{
    if (cards->count < plan->engine_count)
        return moe_fail(err, MOE_E_INVALID,
                        "\"engines %d\" needs a card for each engine, but %d can be used%s%s; "
                        "\"engines %d\" would run on %s",
                        plan->engine_count, cards->count, plan->passed_over[0] ? ": " : "",
                        plan->passed_over, cards->count, cards->count == 1 ? "it" : "them");
    for (int i = 0, first = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        const int engines_left = plan->engine_count - i;
        const int count = (cards->count - first + engines_left - 1) / engines_left;
        if (set_bounds(engine, plan, count, err) < 0)
            return -1;
        memcpy(engine->leases, cards->leases + first, (size_t)count * sizeof(moe_lease));
        first += count;
    }
    return 0;
}

int moe_choose_cards(moe_allotment *plan, unsigned dropped, moe_error *err)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    plan->passed_over[0] = '\0';
    for (int i = 0; i < plan->engine_count; i++)
        plan->engines[i] = (moe_engine_plan){.capacity.cpu = plan->engines[i].capacity.cpu};

    hand cards = {0};
    if (gpu->name_count && take_named(&cards, plan, err) < 0)
        return -1;
    if (gpu->none || gpu->layers == 0) {
        pass_over(plan, "\"%s\" is set", gpu->none ? "devices none" : "gpu_layers 0");
        return 0;
    }
    if (!gpu->name_count)
        take_usable(&cards, plan, dropped);
    if (!cards.count)
        return 0;
    return apply_shares(&cards, gpu, err) < 0 ? -1 : deal(plan, &cards, err);
}

/* The page cache counts as taken on unified memory, so what is free there says nothing. */
static uint64_t room_on(const moe_gpu_info *card)
{
    const uint64_t room = card->free + moe_gpu_context_bytes(card);
    return card->unified || room > card->total ? card->total : room;
}

int moe_smallest_card(const moe_allotment *plan)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    if (!has_cards(plan) || gpu->name_count || gpu->share_count)
        return -1;
    int smallest = -1;
    uint64_t least_room = UINT64_MAX, most_room = 0;
    EACH_ENGINE (engine, plan)
        EACH_LEASE (lease, engine) {
            const uint64_t room = room_on(lease->card);
            most_room = moe_most_size(most_room, room);
            if (room < least_room) {
                least_room = room;
                smallest = lease->number;
            }
        }
    return least_room < most_room / 2 ? smallest : -1;
}

static uint64_t margin_on(const moe_gpu_info *card)
{
    if (card->unified)
        return card->total / 5;
    return moe_least_size(card->display ? DISPLAY_MARGIN : MARGIN, card->total / 8);
}

/* `gpu_memory` for this card, or 0. */
static uint64_t cap_on(const moe_gpu_info *card, const moe_gpu_settings *gpu)
{
    if (gpu->memory_percent > 0)
        return (uint64_t)fmax(1, (double)card->total * gpu->memory_percent / 100);
    return gpu->memory;
}

static uint64_t budget_for(const moe_draft *draft, const moe_lease *own, uint64_t cap,
                           moe_portion portion)
{
    uint64_t taken = 0;
    uint64_t tenants = 0;
    for (int i = 0; i < draft->count; i++)
        EACH_ENGINE (engine, draft->plans[i])
            EACH_LEASE (lease, engine)
                if (strcmp(lease->card->uuid, own->card->uuid) == 0) {
                    taken += lease->bytes;
                    tenants++;
                }

    /* Whoever sets `gpu_memory` has chosen their own margin. */
    const uint64_t margin = cap || portion == MOE_ALL_THAT_IS_LEFT ? 0 : margin_on(own->card);
    const uint64_t left = excess(room_on(own->card), taken + margin);
    const uint64_t budget =
        own->bytes + (portion == MOE_EQUAL_SHARE && tenants ? left / tenants : left);
    return cap && cap < budget ? cap : budget;
}

void moe_set_budgets(const moe_draft *draft, moe_allotment *plan, moe_portion portion)
{
    for (int i = 0; i < plan->engine_count; i++)
        for (int card = 0; card < card_count(&plan->engines[i]); card++) {
            moe_lease *lease = &plan->engines[i].leases[card];
            lease->budget =
                budget_for(draft, lease, cap_on(lease->card, &plan->settings->gpu), portion);
        }
}
