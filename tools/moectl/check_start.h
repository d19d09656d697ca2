/* What an engine does with a card as it starts: the self-test, and the choice of variants. */
#ifndef MOECTL_CHECK_START_H
#define MOECTL_CHECK_START_H

#include "engine/check/check.h"
#include "engine/model/weights.h"

/*
 * Runs an engine's self-test, prints how it went, and returns whether it passed. For a `kv` of
 * MOE_TYPE_COUNT it runs with each type that `auto` may choose.
 */
bool moectl_self_test(const moe_checker *checker, const moe_weights *weights, moe_type kv);

/* Leaves what it chose in the checker, and prints it. */
bool moectl_tune(moe_checker *checker);

#endif
