/* moe_metrics: Prometheus's text format. docs/monitoring.md lists the names. */

#include "ngx_moe_module/ngx_http_moe_limit.h"
#include "ngx_moe_module/ngx_http_moe_monitor.h"

#include <inttypes.h>


/* What is shown of one model. */
typedef struct {
    ngx_str_t            *name;
    ngx_http_moe_tally_t *tally;
    ngx_http_moe_load_t   load;
} ngx_http_moe_subject_t;


typedef struct {
    const char *name;
    size_t      offset;
    const char *help;
} ngx_http_moe_metric_t;


static char *ngx_http_moe_metrics(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);


static ngx_command_t ngx_http_moe_metrics_commands[] = {

    { .name = ngx_string("moe_metrics"),
      .type = NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
      .set = ngx_http_moe_metrics,
      .conf = NGX_HTTP_LOC_CONF_OFFSET },

    ngx_null_command
};


static ngx_http_module_t ngx_http_moe_metrics_module_ctx = {
    .preconfiguration = ngx_http_moe_record_variables,
    .postconfiguration = ngx_http_moe_record_init,
};


ngx_module_t ngx_http_moe_metrics_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_moe_metrics_module_ctx,
    .commands = ngx_http_moe_metrics_commands,
    .type = NGX_HTTP_MODULE,
};


static ngx_str_t ngx_http_moe_metrics_type =
    ngx_string("text/plain; version=0.0.4; charset=utf-8");


#define NGX_HTTP_MOE_LOAD(member)  offsetof(ngx_http_moe_load_t, member)
#define NGX_HTTP_MOE_TALLY(member) offsetof(ngx_http_moe_tally_t, member)
#define NGX_HTTP_MOE_KEY(member)   offsetof(ngx_http_moe_totals_t, member)


static const ngx_http_moe_metric_t ngx_http_moe_gauges[] = {
    { "engines", NGX_HTTP_MOE_LOAD(engines), "Engines that the model has." },
    { "engines_ready", NGX_HTTP_MOE_LOAD(ready), "Engines that can serve." },
    { "requests_running", NGX_HTTP_MOE_LOAD(running),
      "Requests that are being computed." },
    { "requests_waiting", NGX_HTTP_MOE_LOAD(waiting),
      "Requests that wait for an engine, or in its queue." },
    { "requests_waiting_limit", NGX_HTTP_MOE_LOAD(queue_limit),
      "Requests that the queues can hold." },
    { "kv_cache_tokens", NGX_HTTP_MOE_LOAD(kv_tokens),
      "Tokens that the KV cache can hold." },
    { "kv_cache_used_tokens", NGX_HTTP_MOE_LOAD(kv_tokens_used),
      "Tokens of the KV cache that are taken, in whole pages." },
    { "kv_cache_aside_tokens", NGX_HTTP_MOE_LOAD(kv_tokens_aside),
      "Tokens of paused requests that are set aside in RAM." },
    { "kv_cache_bytes", NGX_HTTP_MOE_LOAD(kv_bytes),
      "The part of the reserved RAM and GPU memory that is the KV cache." },
    { "ram_weights_bytes", NGX_HTTP_MOE_LOAD(weight_bytes),
      "Weights that the CPU reads from the mapped files." },
    { "ram_reserved_bytes", NGX_HTTP_MOE_LOAD(ram_bytes),
      "RAM that the engines have reserved beside the weights." },
    { "gpu_reserved_bytes", NGX_HTTP_MOE_LOAD(gpu_bytes),
      "GPU memory that the engines have reserved, weights included." },
    { "cache_reserved_bytes", NGX_HTTP_MOE_LOAD(cache_bytes),
      "The part of the reserved RAM that is for saved prompts." },
    { "cache_ram_bytes", NGX_HTTP_MOE_LOAD(cache_ram_bytes),
      "RAM that saved prompts take." },
    { "cache_disk_bytes", NGX_HTTP_MOE_LOAD(cache_disk_bytes),
      "Disk space that saved prompts take." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_counters[] = {
    { "prompt_tokens_total", NGX_HTTP_MOE_TALLY(prompt_tokens),
      "Prompt tokens that were computed or found in the cache." },
    { "cached_tokens_total", NGX_HTTP_MOE_TALLY(cached_tokens),
      "Prompt tokens that were found in the cache." },
    { "completion_tokens_total", NGX_HTTP_MOE_TALLY(completion_tokens),
      "Tokens that were generated." },
    { "overruled_tokens_total", NGX_HTTP_MOE_TALLY(overruled_tokens),
      "Generated tokens at which a grammar or a budget overruled the model." },
    { "steps_total", NGX_HTTP_MOE_TALLY(engines.steps), "Forward passes." },
    { "prefill_tokens_total", NGX_HTTP_MOE_TALLY(engines.prefill_tokens),
      "Tokens of prompts that went through the model." },
    { "decode_tokens_total", NGX_HTTP_MOE_TALLY(engines.decode_tokens),
      "Tokens of replies that went through the model." },
    { "cache_evictions_total", NGX_HTTP_MOE_TALLY(engines.cache_evictions),
      "Saved states that were dropped for lack of room." },
    { "cache_written_bytes_total", NGX_HTTP_MOE_TALLY(engines.cache_written),
      "Bytes of saved prompts that were written to the disk." },
    { "expert_cache_hits_total",
      NGX_HTTP_MOE_TALLY(engines.expert_choices[MOE_FROM_CACHE]),
      "Choices of an expert in RAM that a GPU's cache held." },
    { "expert_cpu_misses_total",
      NGX_HTTP_MOE_TALLY(engines.expert_choices[MOE_ON_CPU]),
      "Such choices that the cache lacked, and the CPU computed." },
    { "expert_streamed_misses_total",
      NGX_HTTP_MOE_TALLY(engines.expert_choices[MOE_STREAMED]),
      "Such choices that the cache lacked, and that were streamed." },
    { "experts_swapped_total", NGX_HTTP_MOE_TALLY(engines.expert_swaps),
      "Experts that crossed the bus to enter the cache." },
    { "experts_streamed_total", NGX_HTTP_MOE_TALLY(engines.experts_streamed),
      "Experts that crossed the bus for prompts." },
    { "images_encoded_total", NGX_HTTP_MOE_TALLY(engines.images),
      "Images that went through the vision tower." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_microseconds[] = {
    { "image_seconds_total", NGX_HTTP_MOE_TALLY(engines.image_us),
      "Time from the start of an image's encoding to its end." },
    { "prefill_seconds_total", NGX_HTTP_MOE_TALLY(engines.prefill_us),
      "Time spent on prompts." },
    { "decode_seconds_total", NGX_HTTP_MOE_TALLY(engines.decode_us),
      "Time spent on replies." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_histograms[] = {
    { "queue_time_seconds", NGX_HTTP_MOE_TALLY(queue),
      "From the end of a request's body until it is first computed." },
    { "first_token_time_seconds", NGX_HTTP_MOE_TALLY(first_token),
      "From the end of a request's body to its first token." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_key_counters[] = {
    { "key_requests_total", NGX_HTTP_MOE_KEY(requests),
      "Requests that the key's limits admitted." },
    { "key_refusals_total", NGX_HTTP_MOE_KEY(refusals),
      "Requests that the key's limits refused." },
    { "key_prompt_tokens_total", NGX_HTTP_MOE_KEY(prompt_tokens),
      "The key's prompt tokens, computed or cached." },
    { "key_cached_tokens_total", NGX_HTTP_MOE_KEY(cached_tokens),
      "The key's prompt tokens that were found in the cache." },
    { "key_completion_tokens_total", NGX_HTTP_MOE_KEY(completion_tokens),
      "Tokens that were generated for the key." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_key_gauges[] = {
    { "key_requests_active", NGX_HTTP_MOE_KEY(running),
      "The key's requests that are admitted and have not ended." },
    { "key_requests_delayed", NGX_HTTP_MOE_KEY(waiting),
      "The key's requests that wait for one of its limits." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_requests[] = {
    { "requests_total", NGX_HTTP_MOE_TALLY(requests),
      "Requests for a completion that have ended, by how they did." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_hit_ratio[] = {
    { "expert_cache_hit_ratio", NGX_HTTP_MOE_TALLY(engines.expert_choices),
      "Hits as a share of hits and misses, since the start." },
    { NULL, 0, NULL }
};


static const ngx_http_moe_metric_t ngx_http_moe_drafts[] = {
    { "draft_tokens_total", NGX_HTTP_MOE_TALLY(engines.drafted),
      "Drafts that were verified, by their source." },
    { "accepted_draft_tokens_total", NGX_HTTP_MOE_TALLY(engines.accepted),
      "Drafts that were accepted, by their source." },
    { NULL, 0, NULL }
};


static void
ngx_http_moe_print_series(FILE *out, const ngx_http_moe_metric_t *m,
                          const char *suffix, ngx_http_moe_subject_t *model)
{
    fprintf(out, "moe_%s%s", m->name, suffix);
    ngx_http_moe_sheet_name(out, "{model=", model->name);
}


static void *
ngx_http_moe_member(void *base, const ngx_http_moe_metric_t *m)
{
    return (char *) base + m->offset;
}


static void
ngx_http_moe_print_gauge(FILE *out, const ngx_http_moe_metric_t *m, void *data)
{
    ngx_http_moe_subject_t *model = data;
    uint64_t               *value = ngx_http_moe_member(&model->load, m);

    ngx_http_moe_print_series(out, m, "", model);
    fprintf(out, "} %" PRIu64 "\n", *value);
}


static void
ngx_http_moe_print_counter(FILE *out, const ngx_http_moe_metric_t *m,
                           void *data)
{
    ngx_http_moe_subject_t *model = data;
    moe_counter            *value = ngx_http_moe_member(model->tally, m);

    ngx_http_moe_print_series(out, m, "", model);
    fprintf(out, "} %" PRIu64 "\n", atomic_load(value));
}


static void
ngx_http_moe_print_seconds(FILE *out, const ngx_http_moe_metric_t *m,
                           void *data)
{
    ngx_http_moe_subject_t *model = data;
    moe_counter            *us = ngx_http_moe_member(model->tally, m);

    ngx_http_moe_print_series(out, m, "", model);
    fprintf(out, "} %.6f\n", (double) atomic_load(us) / 1e6);
}


static void
ngx_http_moe_print_hit_ratio(FILE *out, const ngx_http_moe_metric_t *m,
                             void *data)
{
    ngx_http_moe_subject_t *model = data;
    moe_counter            *choices = ngx_http_moe_member(model->tally, m);

    uint64_t hits, all;

    hits = atomic_load(&choices[MOE_FROM_CACHE]);
    all = hits + atomic_load(&choices[MOE_STREAMED])
          + atomic_load(&choices[MOE_ON_CPU]);

    ngx_http_moe_print_series(out, m, "", model);
    fprintf(out, "} %.6f\n", all ? (double) hits / (double) all : 0);
}


static void
ngx_http_moe_print_outcomes(FILE *out, const ngx_http_moe_metric_t *m,
                            void *data)
{
    ngx_http_moe_subject_t *model = data;
    moe_counter            *counts = ngx_http_moe_member(model->tally, m);

    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_MOE_OUTCOMES; i++) {
        ngx_http_moe_print_series(out, m, "", model);
        fprintf(out, ",outcome=\"%s\"} %" PRIu64 "\n",
                ngx_http_moe_outcome_names[i], atomic_load(&counts[i]));
    }
}


static void
ngx_http_moe_print_sources(FILE *out, const ngx_http_moe_metric_t *m,
                           void *data)
{
    static const char *names[MOE_DRAFT_SOURCES] = {
        [MOE_DRAFT_COPY] = "ngram", [MOE_DRAFT_MTP] = "mtp"
    };

    ngx_http_moe_subject_t *model = data;
    moe_counter            *counts = ngx_http_moe_member(model->tally, m);

    ngx_uint_t i;

    for (i = 0; i < MOE_DRAFT_SOURCES; i++) {
        ngx_http_moe_print_series(out, m, "", model);
        fprintf(out, ",source=\"%s\"} %" PRIu64 "\n", names[i],
                atomic_load(&counts[i]));
    }
}


static void
ngx_http_moe_print_histogram(FILE *out, const ngx_http_moe_metric_t *m,
                             void *data)
{
    ngx_http_moe_subject_t   *model = data;
    ngx_http_moe_histogram_t *histogram = ngx_http_moe_member(model->tally, m);

    uint64_t   count = 0;
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_MOE_BUCKETS; i++) {
        count += histogram->counts[i];

        ngx_http_moe_print_series(out, m, "_bucket", model);

        if (i < NGX_HTTP_MOE_BUCKETS - 1) {
            fprintf(out, ",le=\"%g\"", ngx_http_moe_bounds_ms[i] / 1e3);

        } else {
            fputs(",le=\"+Inf\"", out);
        }

        fprintf(out, "} %" PRIu64 "\n", count);
    }

    ngx_http_moe_print_series(out, m, "_sum", model);
    fprintf(out, "} %.3f\n", (double) atomic_load(&histogram->sum_ms) / 1e3);

    ngx_http_moe_print_series(out, m, "_count", model);
    fprintf(out, "} %" PRIu64 "\n", count);
}


static void
ngx_http_moe_print_key(FILE *out, const ngx_http_moe_metric_t *m,
                       ngx_str_t *name, uint64_t value)
{
    fprintf(out, "moe_%s", m->name);
    ngx_http_moe_sheet_name(out, "{key=", name);
    fprintf(out, "} %" PRIu64 "\n", value);
}


static void
ngx_http_moe_print_key_counter(FILE *out, const ngx_http_moe_metric_t *m,
                               void *data)
{
    ngx_http_moe_named_totals_t *key = data;
    uint64_t                    *value = ngx_http_moe_member(&key->totals, m);

    ngx_http_moe_print_key(out, m, &key->name, *value);
}


static void
ngx_http_moe_print_key_gauge(FILE *out, const ngx_http_moe_metric_t *m,
                             void *data)
{
    ngx_http_moe_named_totals_t *key = data;
    uint32_t                    *value = ngx_http_moe_member(&key->totals, m);

    ngx_http_moe_print_key(out, m, &key->name, *value);
}


/* Prints each metric of a table for all of `subjects`. */
static void
ngx_http_moe_print_families(FILE *out, const ngx_http_moe_metric_t *m,
                            const char *type, ngx_array_t *subjects,
                            void (*print)(FILE *, const ngx_http_moe_metric_t *,
                                          void *))
{
    ngx_uint_t i;

    for (/* void */; m->name; m++) {
        fprintf(out, "# HELP moe_%s %s\n# TYPE moe_%s %s\n", m->name, m->help,
                m->name, type);

        for (i = 0; i < subjects->nelts; i++) {
            print(out, m, (char *) subjects->elts + i * subjects->size);
        }
    }
}


static void
ngx_http_moe_print_metrics(FILE *out, ngx_array_t *models, ngx_array_t *keys)
{
    ngx_http_moe_print_families(out, ngx_http_moe_gauges, "gauge", models,
                                ngx_http_moe_print_gauge);
    ngx_http_moe_print_families(out, ngx_http_moe_requests, "counter", models,
                                ngx_http_moe_print_outcomes);
    ngx_http_moe_print_families(out, ngx_http_moe_counters, "counter", models,
                                ngx_http_moe_print_counter);
    ngx_http_moe_print_families(out, ngx_http_moe_hit_ratio, "gauge", models,
                                ngx_http_moe_print_hit_ratio);
    ngx_http_moe_print_families(out, ngx_http_moe_drafts, "counter", models,
                                ngx_http_moe_print_sources);
    ngx_http_moe_print_families(out, ngx_http_moe_microseconds, "counter",
                                models, ngx_http_moe_print_seconds);
    ngx_http_moe_print_families(out, ngx_http_moe_histograms, "histogram",
                                models, ngx_http_moe_print_histogram);
    ngx_http_moe_print_families(out, ngx_http_moe_key_counters, "counter", keys,
                                ngx_http_moe_print_key_counter);
    ngx_http_moe_print_families(out, ngx_http_moe_key_gauges, "gauge", keys,
                                ngx_http_moe_print_key_gauge);
}


static ngx_array_t *
ngx_http_moe_subjects(ngx_http_request_t *r)
{
    ngx_uint_t                i;
    ngx_array_t              *subjects;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_subject_t   *subject, *end;
    ngx_http_moe_main_conf_t *mmcf;

    mmcf = ngx_http_get_module_main_conf(r, ngx_http_moe_module);
    models = mmcf->models.elts;

    subjects = ngx_array_create(r->pool, mmcf->models.nelts + 1,
                                sizeof(ngx_http_moe_subject_t));

    for (i = 0; subjects && i < mmcf->models.nelts; i++) {
        subject = subjects->elts;
        end = subject + subjects->nelts;

        /* files in different folders may have one name, and so one series */

        while (subject < end && subject->tally != models[i]->tally) {
            subject++;
        }

        if (subject == end) {
            *subject = (ngx_http_moe_subject_t){ .name = &models[i]->name,
                                                 .tally = models[i]->tally };
            subjects->nelts++;
        }

        ngx_http_moe_add_load(models[i], &subject->load);
    }

    return subjects;
}


ngx_int_t
ngx_http_moe_metrics_handler(ngx_http_request_t *r)
{
    ngx_int_t            rc;
    ngx_array_t         *models, *keys;
    ngx_http_moe_sheet_t sheet;

    rc = ngx_http_moe_require_admin(r);
    if (rc != NGX_DECLINED) {
        return rc;
    }

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return ngx_http_moe_send_not_allowed(r, MOE_ROUTE_NONE, "GET, HEAD");
    }

    models = ngx_http_moe_subjects(r);
    keys = ngx_http_moe_limit_totals(r->pool);

    if (models == NULL || keys == NULL
        || ngx_http_moe_sheet_open(&sheet) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_http_moe_print_metrics(sheet.out, models, keys);

    return ngx_http_moe_sheet_send(&sheet, r, &ngx_http_moe_metrics_type);
}


static char *
ngx_http_moe_metrics(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (clcf->handler) {
        return "needs a location of its own";
    }

    clcf->handler = ngx_http_moe_metrics_handler;

    return NGX_CONF_OK;
}
