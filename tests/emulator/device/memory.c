/* Turns the addresses of a warp into host memory, and checks them on the way. */
#include <inttypes.h>
#include <string.h>

#include "tests/emulator/device/block.h"

static const char *const VERBS[] = {"read", "write", "atomic update"};

static const char *space_name(emu_space spaces)
{
    static const char *const names[] = {"global",   "shared",    "local",
                                        "constant", "parameter", "parameter"};
    return spaces == EMU_GENERIC ? "generic" : names[__builtin_ctz(spaces)];
}

void emu_map_windows(block_state *block)
{
    const emu_program *program = block->program;
    block->regions_found = 0;
    for (int i = 0; i < program->window_count; i++) {
        const emu_window *window = &program->windows[i];
        const bool private = window->space & (EMU_LOCAL | EMU_CALL);
        uint8_t *memory = private                       ? block->local.bytes
                          : window->space == EMU_SHARED ? block->shared.bytes
                                                        : (void *)block->launch->parameters;
        block->windows[i] = (span){
            .start = window->start,
            .size = window->dynamic ? block->launch->dynamic_shared_bytes : window->size,
            .bytes = memory + window->offset,
            .lane_stride = private ? program->local_bytes : 0,
            .space = window->space,
            .writable = window->space != EMU_PARAM,
            .name = window->name,
        };
    }
}

static bool find_new_region(const block_state *block, uint64_t address, span *found)
{
    const emu_module *module = block->program->module;
    for (int i = 0; i < module->global_count; i++) {
        const emu_variable *variable = &module->globals[i].variable;
        if (address - (uintptr_t)variable->bytes >= variable->size)
            continue;
        *found = (span){.start = (uintptr_t)variable->bytes,
                        .size = variable->size,
                        .bytes = variable->bytes,
                        .space = module->globals[i].space,
                        .writable = module->globals[i].space == EMU_GLOBAL,
                        .name = variable->name};
        return true;
    }
    emu_region region;
    if (!block->launch->find_region(block->launch->context, address, &region))
        return false;
    *found = (span){.start = region.start,
                    .size = region.size,
                    .bytes = region.bytes,
                    .space = EMU_GLOBAL,
                    .writable = region.writable};
    return true;
}

static uint32_t known_regions(const block_state *block)
{
    return block->regions_found < KNOWN_REGIONS ? block->regions_found : KNOWN_REGIONS;
}

static span *find_span(block_state *block, uint64_t address)
{
    const uint64_t window = address >> EMU_WINDOW_BITS;
    if (window < EMU_WINDOWS)
        return window - 1 < (uint64_t)block->program->window_count ? &block->windows[window - 1]
                                                                   : NULL;
    for (uint32_t i = 0; i < known_regions(block); i++)
        if (address - block->regions[i].start < block->regions[i].size)
            return &block->regions[i];
    span found;
    if (!find_new_region(block, address, &found))
        return NULL;
    span *kept = &block->regions[block->regions_found++ % KNOWN_REGIONS];
    *kept = found;
    return kept;
}

/* The allocation that a stray address most likely belongs to. */
static const span *nearest_region(const block_state *block, uint64_t address)
{
    const span *nearest = NULL;
    uint64_t least = 1 << 20;
    for (uint32_t i = 0; i < known_regions(block); i++) {
        const span *region = &block->regions[i];
        const uint64_t distance = address < region->start ? region->start - address
                                                          : address - region->start - region->size;
        if (distance < least) {
            least = distance;
            nearest = region;
        }
    }
    return nearest;
}

typedef struct {
    access_kind kind;
    emu_space spaces;
    uint32_t size;
    const uint8_t *values; /* of a write */
} request;

static bool permits(const span *in, const request *access)
{
    return in->space & access->spaces && (in->writable || access->kind == ACCESS_READ);
}

static span *check_lane(warp_state *warp, const request *access, int lane, uint64_t address)
{
    span *found = find_span(warp->block, address);
    const span *in = found ? found : nearest_region(warp->block, address);
    const char *verb = VERBS[access->kind], *space = space_name(access->spaces);
    if (!in)
        emu_fail(&warp->view, lane, EMU_FAULT_OUT_OF_BOUNDS,
                 "out of bounds: %s %s of %u bytes at %#" PRIx64 ", which is in no allocation",
                 space, verb, access->size, address);

    const uint64_t offset = address - in->start;
    const bool outside = !found || offset > in->size || access->size > in->size - offset;
    const bool forbidden = !permits(in, access);
    if (outside || forbidden || address % access->size)
        emu_fail(&warp->view, lane,
                 outside || forbidden ? EMU_FAULT_OUT_OF_BOUNDS : EMU_FAULT_MISALIGNED,
                 "%s: %s %s of %u bytes at offset %" PRId64 " of %.120s (%" PRIu64
                 " bytes of %s memory at %#" PRIx64 ")",
                 outside     ? "out of bounds"
                 : forbidden ? "forbidden"
                             : "misaligned",
                 space, verb, access->size, (int64_t)offset, in->name ? in->name : "an allocation",
                 in->size, space_name(in->space), in->start);
    return found;
}

/* The usual case: every lane is sound, and in the same span. */
static bool locate_together(const span *in, const request *access, const uint64_t *restrict address,
                            uint8_t **restrict at)
{
    if (!in || !permits(in, access) || in->size < access->size)
        return false;
    const uint64_t start = in->start, last = in->size - access->size;
    uint8_t *bytes = in->bytes;
    uint64_t signs = 0, bits = 0;
    each_lane (lane) {
        const uint64_t offset = address[lane] - start;
        signs |= offset | (last - offset);
        bits |= address[lane];
        at[lane] = bytes + offset;
    }
    return !(signs >> 63) && !(bits & (access->size - 1));
}

static inline uint32_t write_lanes_of(size_t size, const uint8_t *values, uint32_t lanes,
                                      uint8_t *const *at)
{
    uint32_t unchanged = 0;
    each_lane_of (lane, lanes) {
        unchanged |= (uint32_t)!memcmp(at[lane], values + lane * size, size) << lane;
        memcpy(at[lane], values + lane * size, size);
    }
    return unchanged;
}

/* Returns the lanes that changed nothing. A constant size makes each copy one instruction. */
static uint32_t write_lanes(const request *access, uint32_t lanes, uint8_t *const *at)
{
    switch (access->size) {
    case 4:
        return write_lanes_of(4, access->values, lanes, at);
    case 8:
        return write_lanes_of(8, access->values, lanes, at);
    case 16:
        return write_lanes_of(16, access->values, lanes, at);
    default:
        return write_lanes_of(access->size, access->values, lanes, at);
    }
}

static void perform(warp_state *warp, span *in, const request *access, uint32_t lanes,
                    const uint64_t *address, uint8_t **at)
{
    block_state *block = warp->block;
    if (in->lane_stride)
        each_lane_of (lane, lanes)
            at[lane] += (size_t)(warp->view.index * EMU_LANES + lane) * in->lane_stride;
    const uint32_t unchanged = access->values ? write_lanes(access, lanes, at) : 0;

    if (in->space == EMU_GLOBAL) {
        const uint64_t bytes = (uint64_t)__builtin_popcount(lanes) * access->size;
        if (access->kind != ACCESS_WRITE)
            block->counters->global_bytes_read += bytes;
        if (access->kind != ACCESS_WRITE && block->launch->count_traffic)
            emu_count_traffic(block, address, lanes);
        if (access->kind != ACCESS_READ) {
            block->counters->global_bytes_written += bytes;
            warp->wrote |= lanes;
            warp->wrote_while_awaited |= lanes;
        }
    }
    if (in->space == EMU_SHARED ||
        (in->space == EMU_GLOBAL && block->launch->check_global_races && in->writable))
        emu_races_access(warp, in, access->kind, access->size, address, lanes, unchanged);
}

static void access_memory(emu_warp *view, const request *access, uint64_t *address, uint8_t **at)
{
    warp_state *warp = state_of(view);
    const uint32_t active = view->active;
    const int first = first_lane(active);
    const uint64_t sound = address[first];
    if (~active)
        for (uint64_t lane = 0; lane < EMU_LANES; lane++)
            address[lane] ^= (address[lane] ^ sound) & (((uint64_t)active >> lane & 1) - 1);

    span *in = find_span(warp->block, sound);
    if (locate_together(in, access, address, at)) {
        perform(warp, in, access, active, address, at);
        return;
    }
    each_lane_of (lane, active) {
        in = check_lane(warp, access, lane, address[lane]);
        at[lane] = in->bytes + (address[lane] - in->start);
        perform(warp, in, access, 1u << lane, address, at);
    }
    each_lane_of (lane, ~active)
        at[lane] = at[first];
}

void emu_load(emu_warp *warp, emu_space spaces, uint32_t size, uint64_t *address, uint8_t **at)
{
    access_memory(warp, &(request){ACCESS_READ, spaces, size, NULL}, address, at);
}

void emu_atomic(emu_warp *warp, emu_space spaces, uint32_t size, uint64_t *address, uint8_t **at)
{
    access_memory(warp, &(request){ACCESS_ATOMIC, spaces, size, NULL}, address, at);
}

void emu_store(emu_warp *warp, emu_space spaces, uint32_t size, uint64_t *address,
               const void *values)
{
    uint8_t *at[EMU_LANES];
    access_memory(warp, &(request){ACCESS_WRITE, spaces, size, values}, address, at);
}

void emu_fence(emu_warp *warp)
{
    state_of(warp)->block->races.fenced = true;
}
