/*
 * The delta rule, for any vector width. Columns of the state are independent, so a strip of them
 * stays in the first-level cache for a whole run. One pass a token updates the strip, reads the
 * token's output from it, and recalls what the next token's key finds there.
 */
#include "kernels/cpu/vector/math.h"

/* A lone token is bound by memory, so it `fetches` the next strip meanwhile. */
ALWAYS_INLINE void delta_columns(float *strip, const moe_delta *run, int first, bool fetches)
{
    const int size = run->head_size;
    vec recalled[1][2] = {{vec_of(0), vec_of(0)}};
    multiply_pairs(recalled, 1, &run->keys, 1, strip, MOE_STATE_STRIP, size);

    for (int token = 0; token < run->tokens; token++) {
        const float *query = run->queries + token * size, *key = run->keys + token * size;
        const float *next_key = token + 1 < run->tokens ? key + size : key;
        const float *value = run->values + token * size + first;
        const vec decay = vec_of(run->decay[token]), beta = vec_of(run->beta[token]);
        vec change[2], out[2];
        unrolled_for (int j = 0; j < 2; j++) {
            change[j] = beta * (vec_load(value + j * LANES) - decay * recalled[0][j]);
            out[j] = recalled[0][j] = vec_of(0);
        }
        _Pragma("GCC unroll 4") for (int i = 0; i < size; i++)
        {
            if (fetches)
                unrolled_for (int j = 0; j < PAIR; j += 16)
                    __builtin_prefetch(strip + (size + i) * MOE_STATE_STRIP + j, 1, 3);
            const vec k = vec_of(key[i]), q = vec_of(query[i]), next = vec_of(next_key[i]);
            unrolled_for (int j = 0; j < 2; j++) {
                float *cell = strip + i * MOE_STATE_STRIP + j * LANES;
                const vec updated = vec_fma(k, change[j], decay * vec_load(cell));
                vec_store(cell, updated);
                out[j] = vec_fma(q, updated, out[j]);
                recalled[0][j] = vec_fma(next, updated, recalled[0][j]);
            }
        }
        store_pair(run->out + token * size + first, out);
    }
}

static void delta_rule(float *state, const moe_delta *run)
{
    for (int first = 0; first < run->head_size; first += PAIR) {
        const int within = first % MOE_STATE_STRIP;
        float *strip = state + (first - within) * run->head_size + within;
        if (run->tokens == 1)
            delta_columns(strip, run, first, true);
        else
            delta_columns(strip, run, first, false);
    }
}
