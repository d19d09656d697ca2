/* What global reads would cost a card, which moves whole sectors and keeps those of a block. */
#include "tests/emulator/device/block.h"

#define SECTOR 32
#define CACHED_SECTORS 32768

typedef struct {
    uint64_t sector, block;
} cached_sector;

void emu_count_traffic(block_state *block, const uint64_t *address, uint32_t lanes)
{
    cached_sector *cache = emu_reserve(block, &block->cache, CACHED_SECTORS * sizeof(*cache));
    uint64_t asked[EMU_LANES];
    int count = 0;
    /* An access is aligned to its size, and so lies in one sector. */
    each_lane_of (lane, lanes) {
        const uint64_t sector = address[lane] / SECTOR;
        int earlier = count - 1;
        while (earlier >= 0 && asked[earlier] != sector)
            earlier--;
        if (earlier >= 0)
            continue;
        asked[count++] = sector;
        cached_sector *line = &cache[sector % CACHED_SECTORS];
        if (line->sector != sector || line->block != block->started)
            block->counters->fetched_bytes += SECTOR;
        *line = (cached_sector){sector, block->started};
    }
    block->counters->sector_bytes += (uint64_t)count * SECTOR;
}
