/* Chooses among the engines of a model. */

#include "ngx_moe_module/ngx_http_moe.h"


/*
 * A request's size tells what it would cost to read it again. For each so many
 * bytes it waits a second for its engine to start, or behind one more request.
 */
#define NGX_HTTP_MOE_WORTH_A_WAIT 1024

#define NGX_HTTP_MOE_MUCH_BUSIER 8 /* requests beyond twice the idlest's */


/* From best to worst. */
typedef enum {
    NGX_HTTP_MOE_SERVES = 0,
    NGX_HTTP_MOE_WILL_SERVE,
    NGX_HTTP_MOE_MAY_RECOVER,
    NGX_HTTP_MOE_REFUSES
} ngx_http_moe_prospect_e;


/* In this order, a job that leaves the door meanwhile is not missed. */
static ngx_uint_t
ngx_http_moe_load_of(ngx_http_moe_engine_t *engine)
{
    ngx_uint_t outside = ngx_http_moe_door_jobs(engine->door);

    return outside + atomic_load(&engine->shared->jobs);
}


static ngx_http_moe_prospect_e
ngx_http_moe_prospect_of(ngx_http_moe_engine_t *engine)
{
    moe_error cause;

    switch (ngx_http_moe_health_of(engine, &cause)) {

    case NGX_HTTP_MOE_HEALTH_OK:
        return NGX_HTTP_MOE_SERVES;

    case NGX_HTTP_MOE_HEALTH_FAILED:
        return NGX_HTTP_MOE_REFUSES;

    case NGX_HTTP_MOE_HEALTH_RESTARTING:
        return NGX_HTTP_MOE_MAY_RECOVER;

    default:
        return atomic_load(&engine->shared->crashes) ? NGX_HTTP_MOE_MAY_RECOVER
                                                     : NGX_HTTP_MOE_WILL_SERVE;
    }
}


/* `least` is the load of the engine that it would otherwise go to. */
static ngx_uint_t
ngx_http_moe_is_worth_it(ngx_http_moe_engine_t *home,
                         ngx_http_moe_errand_t *errand, ngx_uint_t least)
{
    ngx_uint_t worth = (ngx_uint_t) errand->size / NGX_HTTP_MOE_WORTH_A_WAIT;

    switch (ngx_http_moe_prospect_of(home)) {

    case NGX_HTTP_MOE_SERVES:
        return ngx_http_moe_load_of(home)
               <= least + ngx_min(worth, least + NGX_HTTP_MOE_MUCH_BUSIER);

    case NGX_HTTP_MOE_WILL_SERVE:
        return (ngx_current_msec - errand->started) / 1000 < worth;

    default:
        return 0;
    }
}


ngx_http_moe_engine_t *
ngx_http_moe_choose(ngx_http_moe_model_t *model, ngx_http_moe_errand_t *errand)
{
    ngx_uint_t              i, load, least;
    ngx_http_moe_engine_t  *engine, *chosen, *home;
    ngx_http_moe_prospect_e prospect, best;

    /* after a reload, only the first door is sure to get a new engine */

    if (model->nengines == 1 || ngx_exiting) {
        return &model->engines[0];
    }

    chosen = NULL;
    best = NGX_HTTP_MOE_REFUSES;
    least = 0;

    for (i = 0; i < model->nengines; i++) {
        engine =
            &model->engines[(ngx_worker + model->turn + i) % model->nengines];

        prospect = ngx_http_moe_prospect_of(engine);
        load = ngx_http_moe_load_of(engine);

        if (chosen == NULL || prospect < best
            || (prospect == best && load < least)) {
            chosen = engine;
            best = prospect;
            least = load;
        }
    }

    home = ngx_http_moe_home_of(model, errand->conversation);

    if (home && ngx_http_moe_is_worth_it(home, errand, least)) {
        return home;
    }

    model->turn++;

    /* engines that keep crashing are not waited for: they answer with why */

    return best == NGX_HTTP_MOE_WILL_SERVE ? NULL : chosen;
}


ngx_uint_t
ngx_http_moe_attended(ngx_http_moe_model_t *model)
{
    ngx_uint_t i;

    for (i = 0; i < model->nengines; i++) {
        if (ngx_http_moe_door_attended(model->engines[i].door)) {
            return 1;
        }
    }

    return 0;
}
