/* Unicode normalization form C, in linear time. */
#ifndef MOE_TEXT_TOKENIZER_NFC_H
#define MOE_TEXT_TOKENIZER_NFC_H

#include "engine/base/buf.h"

/* Appends the NFC form of valid UTF-8. */
void moe_nfc(moe_buf *out, moe_str text);

#endif
