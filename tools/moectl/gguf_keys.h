/* The keys of a converted file: geometry, tokenizer, template and sampling advice. */
#ifndef MOECTL_GGUF_KEYS_H
#define MOECTL_GGUF_KEYS_H

#include "engine/model/geometry.h"

void gguf_put_u32(moe_buf *out, uint32_t value);
void gguf_put_u64(moe_buf *out, uint64_t value);
void gguf_put_string(moe_buf *out, const char *text, size_t size);

/* Appends the count of keys, then the keys. `type` is that of most tensors. */
void gguf_put_keys(moe_buf *out, const moe_checkpoint *checkpoint, const moe_geometry *geometry,
                   moe_type type);

#endif
