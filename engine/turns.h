/* Lets the step thread and the tower's thread share a processor, in short turns. */
#ifndef MOE_TURNS_H
#define MOE_TURNS_H

#include <pthread.h>
#include <stdbool.h>

typedef enum {
    MOE_TURN_NOBODY,
    MOE_TURN_STEPS,
    MOE_TURN_TOWER,
} moe_turn;

typedef struct moe_turns {
    pthread_mutex_t lock;
    pthread_cond_t passed;
    bool needed;
    moe_turn now, next; /* who has the processor, and who waits for it */
    double began, step_ms, tower_ms;
} moe_turns;

/* Unless they are `needed`, nobody waits. */
void moe_turns_init(moe_turns *turns, bool needed);
void moe_turns_lift(moe_turns *turns); /* they are needed no more */
void moe_turns_destroy(moe_turns *turns);

/* Returns at once if `taker` has the turn already. */
void moe_turns_take(moe_turns *turns, moe_turn taker);

/* After a step of `ms`. `goes_on`: another follows at once, so the turn may be kept. */
void moe_turns_end_step(moe_turns *turns, bool goes_on, double ms);

/* For the tower: between two pieces of an image, and after the last. */
void moe_turns_pause_tower(moe_turns *turns);
void moe_turns_end_tower(moe_turns *turns);

#endif
