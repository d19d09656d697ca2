/* Where a vision tower goes, and what it takes. */
#include "engine/plan/growth.h"

/* A second device on a card has its own cuBLAS handle and streams. */
#define SECOND_DEVICE_BYTES (32 * MIB)

#define LEAST_KEPT_ROWS 16384
#define KEPT_IMAGES 4

/* A tower that nobody asked for may take one of so many parts of a card. */
#define UNASKED_PARTS 10

static int image_tokens(const moe_allotment *plan)
{
    const moe_tower_input *input = &plan->tower->input;
    const int side = MOE_MERGE * input->patch, chosen = plan->settings->vision.tokens;
    return moe_most(
        1, moe_least(chosen ? chosen : MOE_DEFAULT_IMAGE_TOKENS, input->most_pixels / side / side));
}

int moe_kept_image_rows(const moe_allotment *plan)
{
    const int tokens = image_tokens(plan);
    return moe_most(KEPT_IMAGES * tokens, moe_least(LEAST_KEPT_ROWS, plan->quotas.context));
}

int moe_image_budget(const moe_allotment *plan)
{
    const int tokens = image_tokens(plan);
    return plan->settings->vision.tokens ? tokens : moe_least(tokens, plan->quotas.context / 2);
}

moe_sight_options moe_sight_options_of(const moe_allotment *plan, const moe_engine_plan *engine)
{
    return (moe_sight_options){.tokens = image_tokens(plan),
                               .cpu = engine->capacity.cpu,
                               .on_gpu = plan->tower_place == MOE_TOWER_ON_GPU};
}

static void set_tower(moe_allotment *plan, int place)
{
    plan->tower_place = (moe_tower_place)place;
}

void moe_count_tower(const moe_allotment *plan, moe_engine_plan *engine)
{
    engine->tower_ram = engine->tower_card = 0;
    if (plan->tower_place == MOE_NO_TOWER)
        return;
    const moe_sight_options options = moe_sight_options_of(plan, engine);
    const moe_sight_bytes bytes = moe_sight_footprint(plan->tower, &options);
    engine->tower_ram =
        bytes.host + sizeof(float) * moe_kept_image_rows(plan) * plan->weights->shape.width;
    if (options.on_gpu)
        engine->tower_card = bytes.weights + bytes.work + MOE_GPU_PAGE + SECOND_DEVICE_BYTES;
    else
        engine->tower_ram += bytes.work + (engine == plan->engines ? bytes.weights : 0);
}

bool moe_tower_takes_little(const moe_allotment *plan)
{
    EACH_ENGINE (engine, plan)
        if (card_count(engine) &&
            engine->tower_card > engine->leases[0].card->total / UNASKED_PARTS)
            return false;
    return true;
}

void moe_add_tower(const moe_growth *g, bool may_use_cards)
{
    moe_allotment *plan = g->plan;
    const moe_vision_settings *settings = &plan->settings->vision;
    if (!plan->tower)
        return;
    const moe_allotment before = *plan;
    if (may_use_cards && !settings->on_cpu && moe_attempt(g, set_tower, MOE_TOWER_ON_GPU) &&
        (settings->path[0] || moe_tower_takes_little(plan)))
        return;
    *plan = before;
    moe_attempt(g, set_tower, MOE_TOWER_ON_CPU);
}
