#include "engine/api/fresh.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <time.h>

uint64_t moe_fresh_number(void)
{
    uint64_t number;
    if (RAND_bytes((unsigned char *)&number, sizeof(number)) == 1)
        return number;

    /* Ids and seeds are no secrets: they only have to differ. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

void moe_fresh_id(char *id, size_t room, const char *prefix)
{
    snprintf(id, room, "%s%016" PRIx64 "%016" PRIx64, prefix, moe_fresh_number(),
             moe_fresh_number());
}
