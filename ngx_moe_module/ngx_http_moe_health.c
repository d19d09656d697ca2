/* moe_health: the state of every model and its engines, as JSON. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"


typedef struct {
    ngx_http_moe_state_t state;
    int                  running;
    int                  waiting;
} ngx_http_moe_report_t;


static const char *const ngx_http_moe_health_names[] = {
    "ok", "loading", "waiting", "restarting", "failed",
};


void
ngx_http_moe_print_state(FILE *out, ngx_http_moe_state_t *state)
{
    ngx_str_t cause;

    fprintf(out, "\"status\":\"%s\"", ngx_http_moe_health_names[state->health]);

    if (state->health == NGX_HTTP_MOE_HEALTH_LOADING) {
        fprintf(out, ",\"percent\":%d", 100 - state->unloaded);

    } else if (state->health != NGX_HTTP_MOE_HEALTH_OK) {
        cause.data = (u_char *) state->cause.message;
        cause.len = ngx_strlen(cause.data);

        ngx_http_moe_sheet_name(out, ",\"cause\":", &cause);
    }
}


static void
ngx_http_moe_health_report(FILE *out, ngx_http_moe_report_t *report)
{
    ngx_http_moe_print_state(out, &report->state);

    if (report->state.health == NGX_HTTP_MOE_HEALTH_OK) {
        fprintf(out, ",\"running\":%d,\"waiting\":%d", report->running,
                report->waiting);
    }
}


/* Each engine is read once, so that the model's figures agree with theirs. */
static ngx_http_moe_health_e
ngx_http_moe_health_model(FILE *out, ngx_http_moe_model_t *model)
{
    ngx_uint_t            i, n;
    moe_status           *status;
    ngx_http_moe_report_t all = { 0 }, each[MOE_MAX_ENGINES];

    n = model->nengines;

    for (i = 0; i < n; i++) {
        status = &model->engines[i].shared->status;

        ngx_http_moe_read_state(&model->engines[i], &each[i].state);
        each[i].running = atomic_load(&status->running);
        each[i].waiting = atomic_load(&status->waiting);

        ngx_http_moe_merge_state(&all.state, &each[i].state);
        all.running += each[i].running;
        all.waiting += each[i].waiting;
    }

    ngx_http_moe_sheet_name(out, "{\"id\":", &model->name);
    fputc(',', out);
    ngx_http_moe_health_report(out, &all);

    if (n > 1) {
        for (i = 0; i < n; i++) {
            fputs(i ? "},{" : ",\"engines\":[{", out);
            ngx_http_moe_health_report(out, &each[i]);
        }

        fputs("}]", out);
    }

    fputc('}', out);

    return all.state.health;
}


ngx_int_t
ngx_http_moe_health_handler(ngx_http_request_t *r)
{
    ngx_uint_t                i;
    ngx_http_moe_sheet_t      sheet;
    ngx_http_moe_health_e     health, worst;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_main_conf_t *mmcf;

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return ngx_http_moe_send_not_allowed(r, MOE_ROUTE_NONE, "GET, HEAD");
    }

    if (ngx_http_moe_sheet_open(&sheet) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    mmcf = ngx_http_get_module_main_conf(r, ngx_http_moe_module);
    models = mmcf->models.elts;
    worst = NGX_HTTP_MOE_HEALTH_OK;

    fputs("{\"models\":[", sheet.out);

    for (i = 0; i < mmcf->models.nelts; i++) {
        if (i) {
            fputc(',', sheet.out);
        }

        health = ngx_http_moe_health_model(sheet.out, models[i]);
        worst = ngx_max(worst, health);
    }

    fprintf(sheet.out, "],\"status\":\"%s\"}\n",
            ngx_http_moe_health_names[worst]);

    if (worst != NGX_HTTP_MOE_HEALTH_OK) {
        sheet.status = NGX_HTTP_SERVICE_UNAVAILABLE;
    }

    return ngx_http_moe_sheet_send(&sheet, r, &ngx_http_moe_json_type);
}
