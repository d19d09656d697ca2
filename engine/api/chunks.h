/* The envelope of OpenAI's replies, which the host's events and the engine's share. */
#ifndef MOE_API_CHUNKS_H
#define MOE_API_CHUNKS_H

#include "engine/api/write.h"

/* From the start of a body, or of an event, to just inside the list of choices. */
void moe_put_envelope(moe_buf *out, const moe_job *job, bool stream);

/* The event that starts a choice of a chat stream. */
void moe_put_role_chunk(moe_buf *out, const moe_job *job, int index);

#endif
