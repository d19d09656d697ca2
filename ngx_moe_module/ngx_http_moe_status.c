/* /status: the plan and load of the caller's models, and its own usage. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"
#include "ngx_moe_module/ngx_http_moe_standing.h"

#include <inttypes.h>


static void
ngx_http_moe_status_number(FILE *out, const char *name, uint64_t value)
{
    fprintf(out, ",\"%s\":%" PRIu64, name, value);
}


static ngx_int_t
ngx_http_moe_status_model(FILE *out, ngx_http_moe_id_t *id)
{
    ngx_http_moe_tally_t *tally = id->model->tally;
    moe_totals           *totals = &tally->engines;

    moe_text            plan;
    ngx_http_moe_load_t load = { 0 };

    plan = moe_write_model_plan(id->model->model);
    if (plan.data == NULL) {
        return NGX_ERROR;
    }

    ngx_http_moe_add_load(id->model, &load);

    ngx_http_moe_sheet_name(out, "{\"id\":", &id->name);
    fputc(',', out);
    ngx_http_moe_print_state(out, &load.state);

    fprintf(out, ",\"load\":{\"running\":%" PRIu64, load.running);

    ngx_http_moe_status_number(out, "waiting", load.waiting);
    ngx_http_moe_status_number(out, "waiting_limit", load.queue_limit);
    ngx_http_moe_status_number(out, "kv_cache_tokens", load.kv_tokens);
    ngx_http_moe_status_number(out, "kv_cache_used_tokens",
                               load.kv_tokens_used);
    ngx_http_moe_status_number(out, "kv_cache_bytes", load.kv_bytes);

    fprintf(out, "},\"totals\":{\"prompt_tokens\":%" PRIu64,
            (uint64_t) tally->prompt_tokens);

    ngx_http_moe_status_number(out, "cached_tokens", tally->cached_tokens);
    ngx_http_moe_status_number(out, "prefill_tokens", totals->prefill_tokens);
    ngx_http_moe_status_number(out, "completion_tokens",
                               tally->completion_tokens);

    fprintf(out, "},\"cache\":{\"reserved_bytes\":%" PRIu64, load.cache_bytes);

    ngx_http_moe_status_number(out, "ram_bytes", load.cache_ram_bytes);
    ngx_http_moe_status_number(out, "disk_bytes", load.cache_disk_bytes);
    ngx_http_moe_status_number(out, "evictions", totals->cache_evictions);
    ngx_http_moe_status_number(out, "written_bytes", totals->cache_written);

    fprintf(out, "},\"plan\":%.*s}", (int) plan.size, plan.data);
    free(plan.data);

    return NGX_OK;
}


static ngx_int_t
ngx_http_moe_status_models(FILE *out, ngx_http_request_t *r)
{
    ngx_uint_t               i, shown;
    ngx_http_moe_id_t       *ids;
    ngx_http_moe_model_t    *model;
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);
    ids = mlcf->pass->ids.elts;
    shown = 0;

    for (i = 0; i < mlcf->pass->ids.nelts; i++) {
        model = ids[i].model;

        /* a model's aliases follow it */

        if ((i && model == ids[i - 1].model) || !ngx_http_moe_permits(r, model))
        {
            continue;
        }

        if (shown++) {
            fputc(',', out);
        }

        if (ngx_http_moe_status_model(out, &ids[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


static void
ngx_http_moe_status_bucket(FILE *out, const char *before,
                           ngx_http_moe_gauge_t *bucket)
{
    if (bucket->limit == 0) {
        fprintf(out, "%snull", before);
        return;
    }

    fprintf(out,
            "%s{\"limit\":%" PRIu64 ",\"period_seconds\":%" PRIu64
            ",\"remaining\":%" PRId64 ",\"reset_seconds\":%.3f}",
            before, bucket->limit, bucket->period_ms / 1000, bucket->remaining,
            (double) bucket->reset_ms / 1e3);
}


static void
ngx_http_moe_status_caller(FILE *out, ngx_http_request_t *r)
{
    const moe_api_key      *key;
    ngx_http_moe_totals_t  *totals;
    ngx_http_moe_standing_t standing;

    key = ngx_http_moe_key(r);

    if (key) {
        fprintf(out, "\"key\":\"%s\"", key->name);

    } else {
        fputs("\"key\":null", out);
    }

    ngx_http_moe_limit_standing(r, &standing);
    totals = &standing.totals;

    fprintf(out, ",\"usage\":{\"requests\":%" PRIu64, totals->requests);

    ngx_http_moe_status_number(out, "refusals", totals->refusals);
    ngx_http_moe_status_number(out, "prompt_tokens", totals->prompt_tokens);
    ngx_http_moe_status_number(out, "cached_tokens", totals->cached_tokens);
    ngx_http_moe_status_number(out, "completion_tokens",
                               totals->completion_tokens);
    ngx_http_moe_status_number(out, "active", totals->running);
    ngx_http_moe_status_number(out, "delayed", totals->waiting);

    ngx_http_moe_status_bucket(
        out, "},\"limits\":{\"requests\":", &standing.requests);
    ngx_http_moe_status_bucket(out, ",\"tokens\":", &standing.tokens);

    if (standing.concurrent) {
        ngx_http_moe_status_number(out, "concurrent", standing.concurrent);

    } else {
        fputs(",\"concurrent\":null", out);
    }

    fputc('}', out);
}


ngx_int_t
ngx_http_moe_status(ngx_http_request_t *r)
{
    ngx_http_moe_sheet_t sheet;

    if (ngx_http_moe_sheet_open(&sheet) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    fputs("{\"version\":\"" MOE_VERSION "\",\"models\":[", sheet.out);

    sheet.failed = ngx_http_moe_status_models(sheet.out, r) != NGX_OK;

    fputs("],", sheet.out);
    ngx_http_moe_status_caller(sheet.out, r);
    fputs("}\n", sheet.out);

    return ngx_http_moe_sheet_send(&sheet, r, &ngx_http_moe_json_type);
}
