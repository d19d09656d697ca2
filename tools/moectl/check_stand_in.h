#ifndef MOECTL_CHECK_STAND_IN_H
#define MOECTL_CHECK_STAND_IN_H

#include "engine/check/check.h"
#include "engine/model/weights.h"

/*
 * Runs an engine's self-test, prints how it went, and returns whether it passed. For a `kv` of
 * MOE_TYPE_COUNT it runs with each type that `auto` may choose.
 */
bool moectl_self_test(const moe_checker *checker, const moe_weights *weights, moe_type kv);

/*
 * Times a model of the 35B-A3B's shape in each placement that the checker wants, and prints what it
 * finds. With 0 `layers` it has as many as the RAM holds. Returns how many placements failed.
 */
int moectl_time_stand_in(moe_checker *checker, int layers, int *passed);

/* Leaves what it chose in the checker, and prints it. */
bool moectl_tune(moe_checker *checker);

#endif
