/* An image as a part of a message, in any dialect's spelling. */
#ifndef MOE_API_IMAGE_PARTS_H
#define MOE_API_IMAGE_PARTS_H

#include "engine/api/fields.h"

/*
 * Appends its mark, or refuses it. Returns false, having done neither, for a part that should leave
 * a note: another kind of thing, or a file part or tool's result with no readable image.
 */
bool moe_read_image(moe_field part, moe_str type, moe_buf *content);

#endif
