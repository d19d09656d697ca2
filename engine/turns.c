#include "engine/turns.h"

#include <math.h>

#include "engine/base/clock.h"

/* The tower's turn is as long as the last step, within these. Steps then get as long as it took. */
#define SHORTEST_TURN_MS 25
#define LONGEST_TURN_MS 500

void moe_turns_init(moe_turns *turns, bool needed)
{
    *turns = (moe_turns){.needed = needed};
    pthread_mutex_init(&turns->lock, NULL);
    pthread_cond_init(&turns->passed, NULL);
}

void moe_turns_lift(moe_turns *turns)
{
    pthread_mutex_lock(&turns->lock);
    turns->needed = false;
    pthread_cond_broadcast(&turns->passed);
    pthread_mutex_unlock(&turns->lock);
}

void moe_turns_destroy(moe_turns *turns)
{
    pthread_cond_destroy(&turns->passed);
    pthread_mutex_destroy(&turns->lock);
}

/* These three need the lock. */

static double elapsed_ms(const moe_turns *turns)
{
    return moe_now_ms() - turns->began;
}

static void take(moe_turns *turns, moe_turn taker)
{
    if (!turns->needed || turns->now == taker)
        return;
    *(turns->now == MOE_TURN_NOBODY ? &turns->now : &turns->next) = taker;
    while (turns->now != taker && turns->needed)
        pthread_cond_wait(&turns->passed, &turns->lock);
    turns->began = moe_now_ms();
}

static void pass(moe_turns *turns)
{
    if (turns->now == MOE_TURN_TOWER)
        turns->tower_ms = elapsed_ms(turns);
    turns->now = turns->next;
    turns->next = MOE_TURN_NOBODY;
    pthread_cond_broadcast(&turns->passed);
}

void moe_turns_take(moe_turns *turns, moe_turn taker)
{
    pthread_mutex_lock(&turns->lock);
    take(turns, taker);
    pthread_mutex_unlock(&turns->lock);
}

void moe_turns_end_step(moe_turns *turns, bool goes_on, double ms)
{
    pthread_mutex_lock(&turns->lock);
    turns->step_ms = ms;
    if (!goes_on || turns->next != MOE_TURN_TOWER || elapsed_ms(turns) >= turns->tower_ms)
        pass(turns);
    pthread_mutex_unlock(&turns->lock);
}

void moe_turns_pause_tower(moe_turns *turns)
{
    pthread_mutex_lock(&turns->lock);
    const double due_ms = fmin(fmax(turns->step_ms, SHORTEST_TURN_MS), LONGEST_TURN_MS);
    if (turns->next == MOE_TURN_STEPS && elapsed_ms(turns) >= due_ms) {
        pass(turns);
        take(turns, MOE_TURN_TOWER);
    }
    pthread_mutex_unlock(&turns->lock);
}

void moe_turns_end_tower(moe_turns *turns)
{
    pthread_mutex_lock(&turns->lock);
    pass(turns);
    pthread_mutex_unlock(&turns->lock);
}
