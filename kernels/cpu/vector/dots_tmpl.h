/* Stamps out the including file's dot() for every type and number of tokens. */

#define DEFINE_DOT(name, type)                                                                    \
    static void dot_##name(float *out, const moe_panel *panel, const void *const *in, int tokens) \
    {                                                                                             \
        WITH_CONSTANT_TOKENS(dot, type, tokens, out, panel, in);                                  \
    }
MOE_EACH_QUANTIZED_TYPE(DEFINE_DOT)

static void init_dots(moe_dsp *dsp)
{
#define ASSIGN_DOT(name, type) dsp->dot[type] = dot_##name;
    MOE_EACH_QUANTIZED_TYPE(ASSIGN_DOT)
}
