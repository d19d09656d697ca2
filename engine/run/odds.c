#include "engine/run/odds.h"

#include "engine/base/numbers.h"

/* In tries: how long each remembers, and what a first belief is worth. */
#define OWN_MEMORY 32.0F
#define SHARED_MEMORY 128.0F
#define BELIEF 4.0F

enum {
    COPY_KINDS = 8,
    DEPTH_KINDS = 3,
    GUESS_KINDS = 5,
};

_Static_assert(COPY_KINDS + DEPTH_KINDS + GUESS_KINDS == MOE_DRAFT_KINDS, "each has its odds");

static float first_belief(int kind)
{
    static const float of_copies[COPY_KINDS] = {0.2F,  0.3F,  0.45F, 0.55F,
                                                0.65F, 0.75F, 0.85F, 0.9F};
    if (kind < COPY_KINDS)
        return of_copies[kind];
    kind -= COPY_KINDS;
    return kind < DEPTH_KINDS ? 0.7F : ((float)(kind - DEPTH_KINDS) + 0.5F) / GUESS_KINDS;
}

int moe_kind_of_copy(int length)
{
    static const int least[COPY_KINDS] = {0, 3, 4, 6, 8, 12, 16, 32};
    int kind = COPY_KINDS - 1;
    while (length < least[kind])
        kind--;
    return kind;
}

int moe_kind_at_depth(int earlier)
{
    return COPY_KINDS + moe_least(earlier, DEPTH_KINDS - 1);
}

int moe_kind_of_guess(float confidence)
{
    int kind = GUESS_KINDS - 1;
    while (kind > 0 && !(confidence * GUESS_KINDS >= (float)kind))
        kind--;
    return COPY_KINDS + DEPTH_KINDS + kind;
}

static float revise(float belief, const moe_odds *odds, int kind)
{
    return (odds->hits[kind] + BELIEF * belief) / (odds->tries[kind] + BELIEF);
}

float moe_chance(const moe_odds *own, const moe_odds *all, int kind)
{
    return revise(revise(first_belief(kind), all, kind), own, kind);
}

static void note(moe_odds *odds, int kind, bool hit, float memory)
{
    odds->hits[kind] += (float)hit - odds->hits[kind] / memory;
    odds->tries[kind] += 1 - odds->tries[kind] / memory;
}

void moe_note_try(moe_odds *own, moe_odds *all, int kind, bool hit)
{
    note(own, kind, hit, OWN_MEMORY);
    note(all, kind, hit, SHARED_MEMORY);
}
