/* A row through the including file's quantize_chunk(). */
static void quantize(moe_input_chunk *out, const float *in, int count, moe_input_form form)
{
    for (; count >= MOE_CHUNK; count -= MOE_CHUNK, in += MOE_CHUNK)
        quantize_chunk(out++, in, form);
    if (count) {
        float padded[MOE_CHUNK] = {0};
        memcpy(padded, in, count * sizeof(float));
        quantize_chunk(out, padded, form);
    }
}
