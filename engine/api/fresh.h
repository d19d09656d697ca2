/* Values that differ each time: ids, and the seeds of requests that give none. */
#ifndef MOE_API_FRESH_H
#define MOE_API_FRESH_H

#include <stddef.h>
#include <stdint.h>

uint64_t moe_fresh_number(void);

/* The prefix and 32 hexadecimal digits. */
void moe_fresh_id(char *id, size_t room, const char *prefix);

#endif
