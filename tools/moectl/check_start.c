#include "tools/moectl/check_start.h"

#include <stdio.h>

#include "engine/check/self_test.h"
#include "engine/check/stand_in.h"
#include "engine/check/tuning.h"
#include "kernels/cpu/meter.h"
#include "kernels/kv.h"

#define TESTED_BATCH 512

static void on_dropped(void *passed, moe_variant variant, const char *why)
{
    printf("FAIL %s, which an engine would do without: %s\n", moe_variant_name(variant), why);
    *(bool *)passed = false;
}

static bool self_test_with(const moe_checker *checker, const moe_weights *weights, moe_type kv)
{
    bool passed = true;
    moe_self_test_options options = {.library = checker->library,
                                     .gpu = checker->gpu,
                                     .weights = weights,
                                     .key_type = kv,
                                     .value_type = moe_kv_values_for(kv),
                                     .batch = TESTED_BATCH,
                                     .dropped = on_dropped,
                                     .context = &passed};
    const double start = moe_meter_clock();
    moe_error err;
    if (moe_self_test(&options, &err)) {
        printf("FAIL %s\n", err.message);
        return false;
    }
    printf("     with KV in %s it takes %.2f s\n", moe_types[kv].name, moe_meter_clock() - start);
    return passed;
}

bool moectl_self_test(const moe_checker *checker, const moe_weights *weights, moe_type kv)
{
    const bool passed = kv == MOE_TYPE_COUNT ? self_test_with(checker, weights, MOE_Q8_0) &&
                                                   self_test_with(checker, weights, MOE_F16)
                                             : self_test_with(checker, weights, kv);
    if (passed)
        puts("ok   self-test");
    return passed;
}

bool moectl_tune(moe_checker *checker)
{
    const double start = moe_meter_clock();
    if (!moe_tune(checker->library, &checker->gpu, moe_recipe_35b.shape.head_size, MOE_Q8_0)) {
        puts("FAIL tuning: the card is too busy or too full to be timed");
        return false;
    }
    printf("     in %.2f s: %s\nok   tuning\n", moe_meter_clock() - start,
           moe_describe_variants(&checker->gpu.variants).text);
    return true;
}
