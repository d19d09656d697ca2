#include "engine/api/chunks.h"

void moe_put_envelope(moe_buf *out, const moe_job *job, bool stream)
{
    const char *object = "text_completion";
    if (job->route == MOE_ROUTE_CHAT)
        object = stream ? "chat.completion.chunk" : "chat.completion";

    moe_put_chars(out, stream ? "data: {\"id\":" : "{\"id\":", job->id, sizeof(job->id));
    moe_buf_puts(out, ",\"object\":\"");
    moe_buf_puts(out, object);
    moe_put_integer(out, "\",\"created\":", job->created);
    moe_put_chars(out, ",\"model\":", job->model, sizeof(job->model));
    moe_buf_puts(out, ",\"choices\":[");
}

static void put_textless_chunk(moe_buf *out, const moe_job *job, int index, const char *member)
{
    moe_put_envelope(out, job, true);
    moe_buf_printf(out, "{\"index\":%d,%s,\"logprobs\":null,\"finish_reason\":null}]}\n\n", index,
                   member);
}

void moe_put_role_chunk(moe_buf *out, const moe_job *job, int index)
{
    put_textless_chunk(out, job, index, "\"delta\":{\"role\":\"assistant\",\"content\":\"\"}");
}

moe_text moe_write_opening(const moe_job *job)
{
    moe_buf out = {0};
    if (job->route == MOE_ROUTE_CHAT)
        moe_put_role_chunk(&out, job, 0);
    return moe_take_text(&out);
}

/* A real chunk, because clients do not count an SSE comment as a sign of life. */
moe_text moe_write_keepalive(const moe_job *job)
{
    moe_buf out = {0};
    if (job->route == MOE_ROUTE_CHAT)
        put_textless_chunk(&out, job, 0, "\"delta\":{}");
    else if (job->route == MOE_ROUTE_COMPLETIONS)
        put_textless_chunk(&out, job, 0, "\"text\":\"\"");
    return moe_take_text(&out);
}
