/* From a path to a route, and from a route to a job. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "engine/api/fresh.h"
#include "engine/api/wire.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"

/* An ending comes before any shorter one that it ends in. */
static const struct {
    const char *ending;
    moe_route route;
} endings[] = {
    {"/chat/completions", MOE_ROUTE_CHAT},
    {"/completions", MOE_ROUTE_COMPLETIONS},
    {"/models", MOE_ROUTE_MODELS},
    {"/props", MOE_ROUTE_PROPS},
    {"/status", MOE_ROUTE_STATUS},
    {"/tokenize", MOE_ROUTE_TOKENIZE},
    {"/detokenize", MOE_ROUTE_DETOKENIZE},
    {"/apply-template", MOE_ROUTE_APPLY_TEMPLATE},
    {"/responses", MOE_ROUTE_RESPONSES},
    {"/messages", MOE_ROUTE_MESSAGES},
    {"/messages/count_tokens", MOE_ROUTE_COUNT_TOKENS},
};

moe_route moe_route_find(const char *path, size_t size, size_t *id_offset)
{
    const size_t trimmed = moe_str_ends((moe_str){path, size}, "/") ? size - 1 : size;
    for (int i = 0; i < MOE_COUNT(endings); i++) {
        if (moe_str_ends((moe_str){path, trimmed}, endings[i].ending))
            return endings[i].route;
    }
    /* An id may hold slashes, as hub names do. */
    for (size_t at = trimmed; at > 0; at--) {
        if (moe_str_ends((moe_str){path, at}, "/models/")) {
            *id_offset = at;
            return MOE_ROUTE_MODEL;
        }
    }
    return MOE_ROUTE_NONE;
}

void moe_job_init(moe_job *job, moe_route route, const char *model, uint64_t body_size)
{
    /* The job crosses a socket whole, padding included. */
    memset(job, 0, sizeof(*job));
    job->version = MOE_JOB_VERSION;
    job->route = route;
    job->body_size = body_size;
    job->since_ms = (int64_t)moe_now_ms();
    job->weight = 1;
    job->pace.allowance = MOE_UNLIMITED;
    job->created = time(NULL);
    moe_fresh_id(job->id, sizeof(job->id), moe_wire_of(route)->id_prefix);
    snprintf(job->model, sizeof(job->model), "%s", model);
}
