/*
 * The file is sparse. Each kind has room in it for the whole budget, and memory passes from one
 * kind to the other by punching holes, so a snapshot is in one piece and no cell ever moves.
 */
#include "engine/cache/vault.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/numbers.h"

/* The header, then each kind's labels and its data, start at multiples of this. */
#define REGION ((off_t)1 << 44)
#define FILE_BYTES (REGION * (1 + 2 * MOE_CELL_KINDS))

/* Eviction looks at all of them. */
#define MOST_PAGES (1 << 20)
#define MOST_SNAPSHOTS 4096

typedef struct header {
    moe_digest identity;
    uint64_t layout; /* of all that follows, which another build may not share */
    int32_t extents[MOE_CELL_KINDS];
} header;

typedef struct record {
    moe_label label;
    atomic_bool valid;
} record;

#define LAYOUT ((uint64_t)1 << 32 | sizeof(record))

typedef struct rack {
    size_t stride;
    int count;
    record *records;
    uint8_t *data;
    int32_t *free; /* a stack, of which the top `warm` still have their memory */
    int free_count, warm;
} rack;

struct moe_vault {
    uint64_t size;
    int file; /* or -1 */
    header *header;
    rack racks[MOE_CELL_KINDS];
};

size_t moe_cell_bytes(const moe_vault_shape *shape, moe_cell_kind kind)
{
    const size_t grain = (size_t)sysconf(_SC_PAGESIZE);
    const size_t bytes = moe_content_bytes(shape, kind);
    return bytes > grain ? (bytes + grain - 1) / grain * grain : grain;
}

int moe_cell_count(const moe_vault_shape *shape, moe_cell_kind kind)
{
    const uint64_t count = shape->size / moe_cell_bytes(shape, kind);
    return (int)moe_least_size(count, kind == MOE_PAGE ? MOST_PAGES : MOST_SNAPSHOTS);
}

static size_t all_cells(const moe_vault_shape *shape)
{
    return (size_t)moe_cell_count(shape, MOE_PAGE) + (size_t)moe_cell_count(shape, MOE_SNAPSHOT);
}

size_t moe_vault_bytes(const moe_vault_shape *shape)
{
    return shape->size + all_cells(shape) * (sizeof(record) + sizeof(int32_t));
}

/* The lock ends with the process, so two engines never write to one file. */
static bool claim(int file)
{
    struct rlimit limit;
    struct flock lock = {.l_type = F_WRLCK};
    return file > 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           limit.rlim_cur >= (rlim_t)FILE_BYTES && fcntl(file, F_SETLK, &lock) == 0;
}

static bool prepare(int file, const moe_digest *identity)
{
    header found;
    if (pread(file, &found, sizeof(found), 0) == sizeof(found) && found.layout == LAYOUT &&
        moe_digests_equal(&found.identity, identity))
        return true;
    const header fresh = {.identity = *identity, .layout = LAYOUT};
    return ftruncate(file, 0) == 0 && ftruncate(file, FILE_BYTES) == 0 &&
           pwrite(file, &fresh, sizeof(fresh), 0) == sizeof(fresh);
}

void moe_vault_discard(int file)
{
    if (claim(file))
        (void)!ftruncate(file, 0);
}

/* Whatever an earlier, larger vault left beyond `size` is dropped. */
static void *map_region(const moe_vault *vault, int region, size_t size)
{
    const int flags = MAP_SHARED | MAP_NORESERVE | (vault->file < 0 ? MAP_ANONYMOUS : 0);
    const off_t start = vault->file < 0 ? 0 : region * REGION;
    if (vault->file >= 0)
        fallocate(vault->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start + (off_t)size,
                  REGION - (off_t)size);
    void *memory = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, flags, vault->file, start);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size + 1, MADV_DONTDUMP);
    return memory;
}

static void unmap_region(void *memory, size_t size)
{
    if (memory)
        munmap(memory, size + 1);
}

static void punch(const rack *of, int32_t cell)
{
    madvise(of->data + (size_t)cell * of->stride, of->stride, MADV_REMOVE);
}

static bool open_rack(moe_vault *vault, const moe_vault_shape *shape, moe_cell_kind kind)
{
    rack *of = &vault->racks[kind];
    of->stride = moe_cell_bytes(shape, kind);
    of->count = moe_cell_count(shape, kind);
    of->records = map_region(vault, 1 + 2 * (int)kind, (size_t)of->count * sizeof(record));
    of->data = map_region(vault, 2 + 2 * (int)kind, (size_t)of->count * of->stride);
    of->free = malloc((size_t)of->count * sizeof(int32_t) + 1);
    if (!of->records || !of->data || !of->free)
        return false;

    int32_t *extent = &vault->header->extents[kind];
    if (*extent > of->count)
        *extent = of->count;
    for (int32_t cell = of->count - 1; cell >= 0; cell--) {
        if (cell < *extent && of->records[cell].valid)
            continue;
        if (cell < *extent)
            punch(of, cell);
        of->free[of->free_count++] = cell;
    }
    return true;
}

moe_vault *moe_vault_open(const moe_vault_shape *shape, int file, const moe_digest *identity)
{
    moe_vault *vault = calloc(1, sizeof(*vault));
    if (!vault)
        return NULL;
    vault->size = shape->size;
    vault->file = claim(file) && prepare(file, identity) ? file : -1;
    vault->header = map_region(vault, 0, sizeof(header));
    if (vault->header && open_rack(vault, shape, MOE_PAGE) && open_rack(vault, shape, MOE_SNAPSHOT))
        return vault;
    moe_vault_close(vault);
    return NULL;
}

void moe_vault_close(moe_vault *vault)
{
    if (!vault)
        return;
    for (const rack *of = vault->racks; of < vault->racks + MOE_CELL_KINDS; of++) {
        unmap_region(of->records, (size_t)of->count * sizeof(record));
        unmap_region(of->data, (size_t)of->count * of->stride);
        free(of->free);
    }
    unmap_region(vault->header, sizeof(header));
    free(vault);
}

bool moe_vault_is_lasting(const moe_vault *vault)
{
    return vault->file >= 0;
}

int moe_vault_cells_used(const moe_vault *vault, moe_cell_kind kind)
{
    return vault->racks[kind].count - vault->racks[kind].free_count;
}

uint64_t moe_vault_used(const moe_vault *vault)
{
    return moe_vault_cells_used(vault, MOE_PAGE) * vault->racks[MOE_PAGE].stride +
           moe_vault_cells_used(vault, MOE_SNAPSHOT) * vault->racks[MOE_SNAPSHOT].stride;
}

static void cool_one(rack *of)
{
    punch(of, of->free[of->free_count - of->warm--]);
}

void moe_vault_cool(moe_vault *vault)
{
    for (rack *of = vault->racks; of < vault->racks + MOE_CELL_KINDS; of++)
        while (of->warm > 0)
            cool_one(of);
}

int32_t moe_vault_take(moe_vault *vault, moe_cell_kind kind)
{
    rack *own = &vault->racks[kind];
    rack *other = &vault->racks[kind == MOE_PAGE ? MOE_SNAPSHOT : MOE_PAGE];
    const uint64_t used = moe_vault_used(vault) + own->stride;
    if (own->free_count == 0 || used > vault->size)
        return -1;
    if (own->warm > 0)
        own->warm--;
    while (other->warm > 0 &&
           used + own->warm * own->stride + other->warm * other->stride > vault->size)
        cool_one(other);

    const int32_t cell = own->free[--own->free_count];
    if (cell >= vault->header->extents[kind])
        vault->header->extents[kind] = cell + 1;
    return cell;
}

void moe_vault_free(moe_vault *vault, moe_cell_kind kind, int32_t cell)
{
    rack *of = &vault->racks[kind];
    of->records[cell].valid = false;
    of->free[of->free_count++] = cell;
    of->warm++;
}

uint8_t *moe_vault_data(const moe_vault *vault, moe_cell_kind kind, int32_t cell)
{
    return vault->racks[kind].data + (size_t)cell * vault->racks[kind].stride;
}

void moe_vault_set_label(moe_vault *vault, moe_cell_kind kind, int32_t cell, const moe_label *label)
{
    record *of = &vault->racks[kind].records[cell];
    of->label = *label;
    of->valid = true;
}

int moe_vault_extent(const moe_vault *vault, moe_cell_kind kind)
{
    return vault->header->extents[kind];
}

const moe_label *moe_vault_label(const moe_vault *vault, moe_cell_kind kind, int32_t cell)
{
    const record *of = &vault->racks[kind].records[cell];
    return of->valid ? &of->label : NULL;
}
