/* moe_metrics: Prometheus's text format. docs/monitoring.md lists the names. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"
#include "ngx_moe_module/ngx_http_moe_standing.h"

#include <inttypes.h>


/* What is shown of one model. */
typedef struct {
    ngx_str_t            *name;
    ngx_http_moe_tally_t *tally;
    ngx_http_moe_load_t   load;
} ngx_http_moe_subject_t;


typedef struct ngx_http_moe_metric_s ngx_http_moe_metric_t;

struct ngx_http_moe_metric_s {
    const char *name;
    const char *type;
    void (*print)(FILE *out, const ngx_http_moe_metric_t *m, void *subject);
    size_t      offset; /* of its value */
    const char *help;
};


static ngx_str_t ngx_http_moe_metrics_type =
    ngx_string("text/plain; version=0.0.4; charset=utf-8");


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
ngx_http_moe_print_load(FILE *out, const ngx_http_moe_metric_t *m, void *data)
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
ngx_http_moe_print_key(FILE *out, const ngx_http_moe_metric_t *m, void *data)
{
    ngx_http_moe_named_totals_t *key = data;
    uint64_t                    *value = ngx_http_moe_member(&key->totals, m);

    fprintf(out, "moe_%s", m->name);
    ngx_http_moe_sheet_name(out, "{key=", &key->name);
    fprintf(out, "} %" PRIu64 "\n", *value);
}


/* Each gives a metric's type, its printer and its offset. */

#define NGX_HTTP_MOE_LOAD(member)                                              \
    "gauge", ngx_http_moe_print_load, offsetof(ngx_http_moe_load_t, member)

#define NGX_HTTP_MOE_TALLY(type, printer, member)                              \
    type, ngx_http_moe_print_##printer, offsetof(ngx_http_moe_tally_t, member)

#define NGX_HTTP_MOE_COUNTER(member)                                           \
    NGX_HTTP_MOE_TALLY("counter", counter, member)

#define NGX_HTTP_MOE_KEY(type, member)                                         \
    type, ngx_http_moe_print_key, offsetof(ngx_http_moe_totals_t, member)


static const ngx_http_moe_metric_t ngx_http_moe_model_metrics[] = {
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

    { "requests_total", NGX_HTTP_MOE_TALLY("counter", outcomes, requests),
      "Requests for a completion that have ended, by how they did." },
    { "prompt_tokens_total", NGX_HTTP_MOE_COUNTER(prompt_tokens),
      "Prompt tokens that were computed or found in the cache." },
    { "cached_tokens_total", NGX_HTTP_MOE_COUNTER(cached_tokens),
      "Prompt tokens that were found in the cache." },
    { "completion_tokens_total", NGX_HTTP_MOE_COUNTER(completion_tokens),
      "Tokens that were generated." },
    { "overruled_tokens_total", NGX_HTTP_MOE_COUNTER(overruled_tokens),
      "Generated tokens at which a grammar or a budget overruled the model." },
    { "steps_total", NGX_HTTP_MOE_COUNTER(engines.steps), "Forward passes." },
    { "prefill_tokens_total", NGX_HTTP_MOE_COUNTER(engines.prefill_tokens),
      "Tokens of prompts that went through the model." },
    { "decode_tokens_total", NGX_HTTP_MOE_COUNTER(engines.decode_tokens),
      "Tokens of replies that went through the model." },
    { "cache_evictions_total", NGX_HTTP_MOE_COUNTER(engines.cache_evictions),
      "Saved states that were dropped for lack of room." },
    { "cache_written_bytes_total", NGX_HTTP_MOE_COUNTER(engines.cache_written),
      "Bytes of saved prompts that were written to the disk." },
    { "expert_cache_hits_total",
      NGX_HTTP_MOE_COUNTER(engines.expert_choices[MOE_FROM_CACHE]),
      "Choices of an expert in RAM that a GPU's cache held." },
    { "expert_cpu_misses_total",
      NGX_HTTP_MOE_COUNTER(engines.expert_choices[MOE_ON_CPU]),
      "Such choices that the cache lacked, and the CPU computed." },
    { "expert_streamed_misses_total",
      NGX_HTTP_MOE_COUNTER(engines.expert_choices[MOE_STREAMED]),
      "Such choices that the cache lacked, and that were streamed." },
    { "experts_swapped_total", NGX_HTTP_MOE_COUNTER(engines.expert_swaps),
      "Experts that crossed the bus to enter the cache." },
    { "experts_streamed_total", NGX_HTTP_MOE_COUNTER(engines.experts_streamed),
      "Experts that crossed the bus for prompts." },
    { "images_encoded_total", NGX_HTTP_MOE_COUNTER(engines.images),
      "Images that went through the vision tower." },
    { "expert_cache_hit_ratio",
      NGX_HTTP_MOE_TALLY("gauge", hit_ratio, engines.expert_choices),
      "Hits as a share of hits and misses, since the start." },
    { "draft_tokens_total",
      NGX_HTTP_MOE_TALLY("counter", sources, engines.drafted),
      "Drafts that were verified, by their source." },
    { "accepted_draft_tokens_total",
      NGX_HTTP_MOE_TALLY("counter", sources, engines.accepted),
      "Drafts that were accepted, by their source." },

    { "image_seconds_total",
      NGX_HTTP_MOE_TALLY("counter", seconds, engines.image_us),
      "Time from the start of an image's encoding to its end." },
    { "prefill_seconds_total",
      NGX_HTTP_MOE_TALLY("counter", seconds, engines.prefill_us),
      "Time spent on prompts." },
    { "decode_seconds_total",
      NGX_HTTP_MOE_TALLY("counter", seconds, engines.decode_us),
      "Time spent on replies." },
    { "queue_time_seconds", NGX_HTTP_MOE_TALLY("histogram", histogram, queue),
      "From the end of a request's body until it is first computed." },
    { "first_token_time_seconds",
      NGX_HTTP_MOE_TALLY("histogram", histogram, first_token),
      "From the end of a request's body to its first token." },
    { 0 }
};


static const ngx_http_moe_metric_t ngx_http_moe_key_metrics[] = {
    { "key_requests_total", NGX_HTTP_MOE_KEY("counter", requests),
      "Requests that the key's limits admitted." },
    { "key_refusals_total", NGX_HTTP_MOE_KEY("counter", refusals),
      "Requests that the key's limits refused." },
    { "key_prompt_tokens_total", NGX_HTTP_MOE_KEY("counter", prompt_tokens),
      "The key's prompt tokens, computed or cached." },
    { "key_cached_tokens_total", NGX_HTTP_MOE_KEY("counter", cached_tokens),
      "The key's prompt tokens that were found in the cache." },
    { "key_completion_tokens_total",
      NGX_HTTP_MOE_KEY("counter", completion_tokens),
      "Tokens that were generated for the key." },
    { "key_requests_active", NGX_HTTP_MOE_KEY("gauge", running),
      "The key's requests that are admitted and have not ended." },
    { "key_requests_delayed", NGX_HTTP_MOE_KEY("gauge", waiting),
      "The key's requests that wait for one of its limits." },
    { 0 }
};


/* Prints each metric of a table for all of `subjects`. */
static void
ngx_http_moe_print_families(FILE *out, const ngx_http_moe_metric_t *m,
                            ngx_array_t *subjects)
{
    ngx_uint_t i;

    for (/* void */; m->name; m++) {
        fprintf(out, "# HELP moe_%s %s\n# TYPE moe_%s %s\n", m->name, m->help,
                m->name, m->type);

        for (i = 0; i < subjects->nelts; i++) {
            m->print(out, m, (char *) subjects->elts + i * subjects->size);
        }
    }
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

    ngx_http_moe_print_families(sheet.out, ngx_http_moe_model_metrics, models);
    ngx_http_moe_print_families(sheet.out, ngx_http_moe_key_metrics, keys);

    return ngx_http_moe_sheet_send(&sheet, r, &ngx_http_moe_metrics_type);
}
