#ifndef MOECTL_CHECK_STAND_IN_H
#define MOECTL_CHECK_STAND_IN_H

#include "engine/check/check.h"

/*
 * Times a model of the 35B-A3B's shape in each placement that the checker wants, and prints what it
 * finds. With 0 `layers` it has as many as the RAM holds. Returns how many checks failed.
 */
int moectl_time_stand_in(moe_checker *checker, int layers, int *passed);

#endif
