/* moectl convert: a Hugging Face folder as one GGUF file, written a row at a time. */
#include <float.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/files/gguf.h"
#include "engine/files/mapping.h"
#include "tools/moectl/commands.h"
#include "tools/moectl/gguf_keys.h"
#include "tools/moectl/gguf_tensors.h"
#include "tools/moectl/options.h"
#include "tools/moectl/output.h"

static const char usage[] =
    "Usage: moectl convert FOLDER OUT.gguf [--type bf16|q8_0]\n\n"
    "Writes the language model in a Hugging Face folder as one GGUF file.\n"
    "Its MTP block is kept, and a vision tower is left out.\n\n"
    "  --type TYPE  of the large matrices: bf16 (the default), or q8_0 at about half the size\n";

typedef struct conversion {
    const char *folder, *path;
    moe_type type;
    moe_checkpoint *checkpoint;
    moe_weights *weights, *with_mtp;
    moe_geometry geometry;
    recipes tensors;
    output out;
    moe_error err;
} conversion;

/* No input is a GGUF file or has the name of one, so none can be replaced or shadowed. */
static int check_destination(const char *path, moe_error *err)
{
    const char *ending = strrchr(path, '.');
    if (!ending || strcasecmp(ending, ".gguf") != 0)
        return moe_fail(err, MOE_E_INVALID, "%s: the output's name must end in .gguf", path);
    struct stat status;
    if (stat(path, &status))
        return 0;

    moe_mapping old;
    if (moe_map_file(&old, path, err))
        return moe_fail_in_file(err, path);
    const bool replaceable =
        !old.size || moe_str_starts((moe_str){(const char *)old.data, old.size}, "GGUF");
    moe_unmap_file(&old);
    if (replaceable)
        return 0;
    return moe_fail(err, MOE_E_INVALID, "%s: exists and is not a GGUF file, so it is left alone",
                    path);
}

/* The model is whole without it. */
static void bind_mtp(conversion *job)
{
    moe_error why;
    if (!moe_checkpoint_has_mtp(job->checkpoint) || job->geometry.shape.layers == MOE_MAX_LAYERS)
        return;
    job->with_mtp = moe_weights_bind_mtp(job->weights, job->checkpoint, &why);
    job->geometry.extra_blocks = job->with_mtp != NULL;
    if (!job->with_mtp)
        fprintf(stderr, "moectl: warning: the MTP block is left out: %s\n", why.message);
}

static int open_folder(conversion *job)
{
    job->checkpoint = moe_checkpoint_open(job->folder, &job->err);
    if (!job->checkpoint)
        return -1;
    if (moe_checkpoint_format(job->checkpoint) != MOE_FORMAT_FOLDER)
        return moe_fail(&job->err, MOE_E_INVALID,
                        "%s: already a GGUF file; name a Hugging Face folder", job->folder);
    job->weights = moe_weights_bind(job->checkpoint, &job->err);
    if (!job->weights || moe_geometry_read(&job->geometry, job->checkpoint, &job->err))
        return -1;
    if (job->geometry.rope.ragged_ramp)
        return moe_fail(&job->err, MOE_E_INVALID,
                        "%s: GGUF cannot hold YaRN's \"truncate\": false; serve the folder itself",
                        job->folder);
    bind_mtp(job);
    return recipes_make(&job->tensors, job->with_mtp ? job->with_mtp : job->weights, &job->geometry,
                        job->type, &job->err);
}

static size_t padding_after(uint64_t size)
{
    return -size % MOE_GGUF_ALIGNMENT;
}

static int write_padding(conversion *job)
{
    static const uint8_t zeros[MOE_GGUF_ALIGNMENT];
    return output_write(&job->out, zeros, padding_after(job->out.size), &job->err);
}

static void put_tensor_table(moe_buf *out, const recipes *tensors)
{
    uint64_t offset = 0;
    for (int i = 0; i < tensors->count; i++) {
        const recipe *tensor = &tensors->items[i];
        gguf_put_string(out, tensor->name.text, strlen(tensor->name.text));
        gguf_put_u32(out, (uint32_t)tensor->rank);
        gguf_put_u64(out, (uint64_t)tensor->source.cols);
        if (tensor->rank > 1)
            gguf_put_u64(out, (uint64_t)tensor->source.rows);
        if (tensor->rank > 2)
            gguf_put_u64(out, (uint64_t)tensor->expert_count);
        gguf_put_u32(out, moe_ggml_type_number(tensor->type));
        gguf_put_u64(out, offset);
        offset += recipe_rows(tensor) * moe_row_bytes(tensor->type, (size_t)tensor->source.cols);
        offset += padding_after(offset);
    }
}

static int write_header(conversion *job)
{
    moe_buf header = {0};
    moe_buf_puts(&header, "GGUF");
    gguf_put_u32(&header, 3);
    gguf_put_u64(&header, (uint64_t)job->tensors.count);
    gguf_put_keys(&header, job->checkpoint, &job->geometry, job->type);
    put_tensor_table(&header, &job->tensors);

    const int status = header.failed ? moe_fail_memory(&job->err)
                                     : output_write(&job->out, header.data, header.size, &job->err);
    moe_buf_free(&header);
    return status ? -1 : write_padding(job);
}

/* Q8_0 would silently turn a value past its 16-bit scale into a NaN. */
static bool can_hold(moe_type type, const float *values, size_t count)
{
    const float limit = type == MOE_Q8_0 ? 65504.0F * 127 : FLT_MAX;
    bool fits = true;
    for (size_t i = 0; i < count; i++)
        fits &= fabsf(values[i]) <= limit;
    return fits;
}

static int write_tensor(conversion *job, const recipe *tensor)
{
    const size_t cols = (size_t)tensor->source.cols;
    float *values = malloc(2 * cols * sizeof(float));
    if (!values)
        return moe_fail_memory(&job->err);
    float *scratch = values + cols;

    int status = 0;
    for (size_t row = 0; row < recipe_rows(tensor) && !status; row++) {
        recipe_read_row(tensor, row, values, scratch);
        if (can_hold(tensor->type, values, cols)) {
            moe_encode_row(tensor->type, scratch, values, cols);
            status = output_write(&job->out, scratch, moe_row_bytes(tensor->type, cols), &job->err);
        } else {
            status = moe_fail(
                &job->err, MOE_E_INVALID,
                "%s: the weights for %s hold a value that is not finite, or too large for %s",
                job->folder, tensor->name.text, moe_types[tensor->type].name);
        }
    }
    free(values);
    return status ? -1 : write_padding(job);
}

static int write_file(conversion *job)
{
    if (output_open(&job->out, job->path, &job->err))
        return -1;
    const bool watched = isatty(STDERR_FILENO);
    int status = write_header(job);
    for (int i = 0; i < job->tensors.count && !status; i++) {
        if (watched)
            fprintf(stderr, "\rtensor %d of %d", i + 1, job->tensors.count);
        status = write_tensor(job, &job->tensors.items[i]);
    }
    if (watched)
        fputs("\r\033[K", stderr);
    if (!status)
        return output_commit(&job->out, &job->err);
    output_discard(&job->out);
    return -1;
}

static void report(const conversion *job)
{
    const moe_geometry *geometry = &job->geometry;
    printf("%s: %s, %d tensors, %s, %.1f MB\n", job->path, geometry->shape.architecture,
           job->tensors.count, moe_types[job->type].name, (double)job->out.size / 1e6);
    if (geometry->shape.experts && !geometry->shape.renormalize)
        fputs("moectl: warning: norm_topk_prob is false. ngx_moe honours that, but llama.cpp "
              "renormalizes the experts' weights and will answer differently.\n",
              stderr);
    if (geometry->rope.scaling == MOE_ROPE_LLAMA3 && !geometry->architecture->permuted)
        fputs("moectl: warning: llama.cpp reads llama3 RoPE scaling only in llama models.\n",
              stderr);
}

static int run(conversion *job)
{
    const bool failed =
        check_destination(job->path, &job->err) || open_folder(job) || write_file(job);
    if (failed)
        fprintf(stderr, "moectl: %s\n", job->err.message);
    else
        report(job);
    free(job->tensors.items);
    moe_weights_free(job->with_mtp);
    moe_weights_free(job->weights);
    moe_checkpoint_close(job->checkpoint);
    return failed ? MOECTL_FAILED : 0;
}

int moectl_convert(int argc, char **argv)
{
    static const struct option options[] = {
        {"type", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    conversion job = {.type = MOE_BF16};
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 't') {
        job.type = strcasecmp(optarg, "q8_0") ? MOE_BF16 : MOE_Q8_0;
        if (strcasecmp(optarg, moe_types[job.type].name) != 0) {
            fprintf(stderr, "moectl: --type must be bf16 or q8_0, not \"%s\"\n", optarg);
            return MOECTL_USAGE;
        }
    }
    if (option != -1 || argc - optind != 2)
        return show_usage(usage, option == 'h');
    job.folder = argv[optind];
    job.path = argv[optind + 1];
    return run(&job);
}
