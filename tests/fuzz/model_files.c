#include "tests/fuzz/model_files.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "engine/model.h"
#include "tests/support/scratch.h"

#define SEPARATOR "\n#FILE"
#define ZEROS_UNIT (16 << 10)

/* Through the linker's --wrap: ASan does not know that a file may end before its last page does. */
void *real_mmap(void *, size_t, int, int, int, off_t) __asm__("__real_mmap");
void *exact_mmap(void *, size_t, int, int, int, off_t) __asm__("__wrap_mmap");
int real_munmap(void *, size_t) __asm__("__real_munmap");
int exact_munmap(void *, size_t) __asm__("__wrap_munmap");

static size_t rest_of_page(size_t size)
{
    return -size % (size_t)getpagesize();
}

void *exact_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    char *data = real_mmap(address, size, protection, flags, fd, offset);
    if (data != MAP_FAILED && fd >= 0)
        ASAN_POISON_MEMORY_REGION(data + size, rest_of_page(size));
    return data;
}

int exact_munmap(void *data, size_t size)
{
    ASAN_UNPOISON_MEMORY_REGION((char *)data + size, rest_of_page(size));
    return real_munmap(data, size);
}

static void check_inside(const moe_model *model, const void *data, size_t size)
{
    int count;
    const moe_mapping *files = moe_checkpoint_mappings(model->checkpoint, &count);
    bool inside = false;
    for (int i = 0; i < count; i++) {
        const uintptr_t offset = (uintptr_t)data - (uintptr_t)files[i].data;
        inside |= offset <= files[i].size && size <= files[i].size - offset;
    }
    REQUIRE(inside);
}

static void check_matrix(const moe_model *model, const moe_matrix *matrix, int rows, int cols)
{
    REQUIRE(rows > 0 && cols > 0 && matrix->rows == rows && matrix->cols == cols);
    REQUIRE(matrix->type < MOE_WEIGHT_TYPES && cols % moe_types[matrix->type].block_values == 0);
    const size_t row = moe_row_bytes(matrix->type, (size_t)cols);
    REQUIRE(matrix->stride >= row);
    check_inside(model, matrix->data, (size_t)(rows - 1) * matrix->stride + row);
    REQUIRE(isfinite(matrix->scale) && (matrix->scales || matrix->type != MOE_E2M1));
    if (matrix->scales)
        check_inside(model, matrix->scales, moe_scale_bytes(matrix));
}

static void check_floats(const float *values, int count)
{
    REQUIRE(values && !__asan_region_is_poisoned((void *)values, (size_t)count * sizeof(float)));
}

static void check_mlp(const moe_model *model, const moe_mlp *mlp, int hidden)
{
    const int width = model->weights->shape.width;
    check_matrix(model, &mlp->gate, hidden, width);
    check_matrix(model, &mlp->up, hidden, width);
    check_matrix(model, &mlp->down, width, hidden);
}

static void check_attention(const moe_model *model, const moe_attention_weights *weights)
{
    const moe_shape *s = &model->weights->shape;
    const int queries = s->heads * s->head_size, keys = s->kv_heads * s->head_size;
    REQUIRE(s->kv_heads > 0 && s->heads % s->kv_heads == 0);
    REQUIRE(s->rotary % 2 == 0 && s->rotary <= s->head_size);
    check_matrix(model, &weights->query, s->gated_attention ? 2 * queries : queries, s->width);
    check_matrix(model, &weights->key, keys, s->width);
    check_matrix(model, &weights->value, keys, s->width);
    check_matrix(model, &weights->out, s->width, queries);
    if (weights->query_gain) {
        check_floats(weights->query_gain, s->head_size);
        check_floats(weights->key_gain, s->head_size);
    }
}

static void check_deltanet(const moe_model *model, const moe_deltanet_weights *weights)
{
    const moe_shape *s = &model->weights->shape;
    const int values = s->value_heads * s->state_size;
    const int channels = 2 * s->key_heads * s->state_size + values;
    REQUIRE(s->key_heads > 0 && s->value_heads % s->key_heads == 0);
    check_matrix(model, &weights->mixed, channels, s->width);
    check_matrix(model, &weights->gate, values, s->width);
    check_matrix(model, &weights->alpha, s->value_heads, s->width);
    check_matrix(model, &weights->beta, s->value_heads, s->width);
    check_matrix(model, &weights->out, s->width, values);
    check_floats(weights->conv, s->conv_taps * channels);
    check_floats(weights->decay, s->value_heads);
    check_floats(weights->dt_bias, s->value_heads);
    check_floats(weights->gain, s->state_size);
}

static void check_layer(const moe_model *model, const moe_layer *layer)
{
    const moe_shape *s = &model->weights->shape;
    check_floats(layer->mixer_gain, s->width);
    check_floats(layer->ffn_gain, s->width);
    if (layer->mixer == MOE_MIXER_ATTENTION)
        check_attention(model, &layer->attention);
    else
        check_deltanet(model, &layer->deltanet);

    if (!s->experts || layer->dense.up.data)
        check_mlp(model, &layer->dense, layer->dense.up.rows);
    if (layer->dense_gate.data)
        check_matrix(model, &layer->dense_gate, 1, s->width);
    if (s->experts) {
        REQUIRE(s->experts_used > 0 && s->experts_used <= s->experts);
        check_matrix(model, &layer->router, s->experts, s->width);
    }
    for (int i = 0; i < s->experts; i++)
        check_mlp(model, &layer->experts[i], layer->experts[0].up.rows);
}

/* All that the forward pass takes on trust. */
static void check_weights(const moe_model *model)
{
    const moe_weights *weights = model->weights;
    const moe_shape *s = &weights->shape;
    REQUIRE(s->layers > 0 && s->trained_context > 0 && s->eps > 0 && isfinite(s->eps));
    check_matrix(model, &weights->embedding, s->vocab, s->width);
    check_matrix(model, &weights->head, s->vocab, s->width);
    check_floats(weights->final_gain, s->width);
    for (int i = 0; i < s->rotary / 2; i++)
        REQUIRE(isfinite(weights->frequencies[i] * (float)s->trained_context));
    for (int i = 0; i < s->layers; i++)
        check_layer(model, &weights->layers[i]);
}

static void check_vocabulary(const moe_model *model)
{
    const moe_vocab *vocab = model->service.vocab;
    REQUIRE(vocab->count == model->weights->shape.vocab);
    REQUIRE(vocab->bos >= (vocab->add_bos ? 0 : -1) && vocab->bos < vocab->count);
    REQUIRE(vocab->eos >= -1 && vocab->eos < vocab->count);
    for (int i = 0; i < vocab->stop_count; i++)
        REQUIRE(vocab->stops[i] >= 0 && vocab->stops[i] < vocab->count);

    moe_buf every_token = {0};
    for (int id = 0; id < vocab->count; id++) {
        const moe_str bytes = moe_token_bytes(model->tokenizer, id);
        moe_buf_add(&every_token, bytes.data, bytes.size);
    }
    moe_buf text = {0};
    moe_utf8_repair(&text, every_token.data, every_token.size);
    moe_tokens tokens = {0};
    moe_error err;
    REQUIRE(!moe_tokenize(model->tokenizer, moe_buf_str(&text),
                          &(moe_stretch){text.size, MOE_MATCH_ALL}, 1, SIZE_MAX, &tokens, &err));
    for (size_t i = 0; i < tokens.count; i++) {
        REQUIRE(tokens.ids[i] >= 0 && tokens.ids[i] < vocab->count);
        REQUIRE(vocab->kinds[tokens.ids[i]] != MOE_TOKEN_UNUSED);
    }
    free(tokens.ids);
    moe_buf_free(&text);
    moe_buf_free(&every_token);
}

static void open_model(const char *path, const char *folder)
{
    moe_settings *settings = moe_settings_new();
    moe_error err = {0};
    moe_model *model = moe_model_open(path, settings, &err);
    if (model) {
        fuzz_accepted++;
        check_weights(model);
        check_vocabulary(model);
    } else {
        fuzz_check_error(&err);
        REQUIRE(moe_starts_with(err.message, folder) && !strpbrk(err.message, "\r\n\33"));
    }
    moe_model_close(model);
    moe_settings_free(settings);
}

static void write_file(int folder, const char *name, moe_str content, size_t zeros)
{
    const int fd = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const uint64_t size = content.size;
    REQUIRE(fd >= 0);
    if (moe_ends_with(name, ".safetensors") && size && content.data[0] == '{')
        REQUIRE(write(fd, &size, sizeof(size)) == sizeof(size));
    REQUIRE(write(fd, content.data, size) == (ssize_t)size);
    REQUIRE(!ftruncate(fd, lseek(fd, 0, SEEK_CUR) + (off_t)zeros) && !close(fd));
}

static int lowest_free_descriptor(int open_one)
{
    const int fd = dup(open_one);
    REQUIRE(fd >= 0 && !close(fd));
    return fd;
}

void fuzz_model_files(moe_str input, const char *const *names, size_t name_count, bool as_folder)
{
    char folder[SCRATCH_PATH_SIZE], path[PATH_MAX] = "";
    REQUIRE(make_scratch(folder));
    const int fd = open(folder, O_RDONLY | O_DIRECTORY);
    REQUIRE(fd >= 0);
    do {
        moe_str file = fuzz_take(&input, SEPARATOR, strlen(SEPARATOR));
        const char *name = names[fuzz_take_byte(&file) % name_count];
        const size_t zeros = fuzz_take_byte(&file) * (size_t)ZEROS_UNIT;
        write_file(fd, name, file, zeros);
        if (!path[0])
            snprintf(path, sizeof(path), "%s/%s", folder, as_folder ? "" : name);
    } while (input.size);

    const int unused = lowest_free_descriptor(fd);
    open_model(path, folder);
    REQUIRE(lowest_free_descriptor(fd) == unused);

    for (size_t i = 0; i < name_count; i++)
        unlinkat(fd, names[i], 0);
    REQUIRE(!close(fd) && !rmdir(folder));
}
