/* JSON written straight into a buffer. `before` is JSON text, such as `,"index":`. */
#ifndef MOE_API_WRITE_H
#define MOE_API_WRITE_H

#include "engine/base/json.h"

void moe_put_integer(moe_buf *out, const char *before, int64_t value);

/* Seven digits of a finite value. */
void moe_put_real(moe_buf *out, const char *before, double value);

void moe_put_string(moe_buf *out, const char *before, moe_str text);

/* Stops at a NUL or after `room` bytes, for arrays that have crossed a socket. */
void moe_put_chars(moe_buf *out, const char *before, const char *text, size_t room);

/* An array of the bytes' values. */
void moe_put_bytes(moe_buf *out, const char *before, moe_str bytes);

/* Copies JSON text from another buffer, along with its failure. */
void moe_put_json(moe_buf *out, const char *before, const moe_buf *json);

/* Hands a buffer's memory over. */
moe_text moe_take_text(moe_buf *buf);

#endif
