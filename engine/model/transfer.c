/* Copies pages and states, within their devices or to and from the host. */
#include <string.h>

#include "engine/model/pass.h"

/* A page or a slot is one piece of each of several arrays. On the host the pieces are joined. */
typedef struct transfer {
    int index;
    int copy_from;
    uint8_t *export_to;
    bool pinned; /* export_to is, and the caller will wait */
    const uint8_t *import_from;
} transfer;

static void move_piece(moe_device *device, transfer *move, void *array, size_t size)
{
    if (!array)
        return;
    uint8_t *piece = (uint8_t *)array + move->index * size;
    if (move->export_to) {
        (move->pinned ? device->ops->download : device->ops->read)(device, move->export_to, piece,
                                                                   size);
        move->export_to += size;
    } else if (move->import_from) {
        device->ops->write(device, piece, move->import_from, size);
        move->import_from += size;
    } else if (move->copy_from != move->index) {
        device->ops->copy(device, piece, (uint8_t *)array + move->copy_from * size, size);
    }
}

static transfer move_page(const moe_forward *f, transfer move)
{
    const size_t keys = moe_plane_bytes(&f->shape, f->capacity.key_type);
    const size_t values = moe_plane_bytes(&f->shape, f->capacity.value_type);
    for (const moe_placed_layer *layer = f->layers; layer < f->layers + f->layer_count; layer++) {
        moe_device *device = f->stages[layer->homes.memory].device;
        move_piece(device, &move, layer->key_pages, keys);
        move_piece(device, &move, layer->value_pages, values);
    }
    return move;
}

static void move_state(const moe_forward *f, transfer move)
{
    for (const moe_placed_layer *layer = f->layers; layer < f->layers + f->shape.layers; layer++)
        move_piece(f->stages[layer->homes.memory].device, &move, layer->states,
                   moe_layer_state_bytes(&f->shape));
    move_piece(moe_head_stage(f)->device, &move, f->mtp.hidden, f->shape.width * sizeof(float));
}

void moe_forward_copy_page(moe_forward *forward, int to, int from)
{
    moe_claim_page(forward, to);
    move_page(forward, (transfer){.index = to, .copy_from = from});
}

void moe_forward_copy_state(moe_forward *forward, int to, int from)
{
    move_state(forward, (transfer){.index = to, .copy_from = from});
}

/* A page's pieces are many and small, so they are gathered and waited for together. */
void moe_forward_export_page(moe_forward *forward, int page, void *to)
{
    uint8_t *parcel = forward->parcel;
    const transfer done = move_page(
        forward, (transfer){.index = page, .export_to = parcel ? parcel : to, .pinned = parcel});
    moe_error unused;
    if (parcel && !moe_wait_for_all(forward, &unused))
        memcpy(to, parcel, done.export_to - parcel);
}

void moe_forward_import_page(moe_forward *forward, int page, const void *from)
{
    moe_claim_page(forward, page);
    move_page(forward, (transfer){.index = page, .import_from = from});
}

void moe_forward_export_state(moe_forward *forward, int slot, void *to)
{
    move_state(forward, (transfer){.index = slot, .export_to = to});
}

void moe_forward_import_state(moe_forward *forward, int slot, const void *from)
{
    move_state(forward, (transfer){.index = slot, .import_from = from});
}
