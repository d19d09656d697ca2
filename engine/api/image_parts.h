/* An image as a part of a message, in any dialect's spelling. */
#ifndef MOE_API_IMAGE_PARTS_H
#define MOE_API_IMAGE_PARTS_H

#include "engine/api/fields.h"

/*
 * Appends its mark, or refuses it. An `optional` part with no image of a kind that is read, such as
 * a link or a GIF, gets neither and returns false. The field's album must have a gallery.
 */
bool moe_read_image(moe_field part, bool optional, moe_buf *content);

#endif
