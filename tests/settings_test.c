#include "engine/run/settings.h"
#include "tests/run/checks.h"

TEST(every_directive_is_read)
{
    moe_settings *settings =
        settings_from("context 128k; parallel 3; kv_cache q8_0 f16; threads 6 batch=12; batch 512;"
                      "mlock off; reasoning on preserve; template /etc/chat.jinja;"
                      "sampling temperature=0.6 top_k=20 presence_penalty=-1.5");
    assert_int_equal(settings->context, 131072);
    assert_int_equal(settings->parallel, 3);
    assert_true(settings->kv_chosen);
    assert_int_equal(settings->key_type, MOE_Q8_0);
    assert_int_equal(settings->value_type, MOE_F16);
    assert_int_equal(settings->threads, 6);
    assert_int_equal(settings->batch_threads, 12);
    assert_int_equal(settings->batch, 512);
    assert_int_equal(moe_settings_mlock(settings), MOE_MLOCK_OFF);
    assert_int_equal(settings->reasoning, MOE_REASONING_ON);
    assert_true(settings->preserve_reasoning);
    assert_string_equal(settings->template_path, "/etc/chat.jinja");
    assert_near(settings->sampling.temperature, 0.6F, 0);
    assert_int_equal(settings->sampling.top_k, 20);
    assert_near(settings->sampling.presence_penalty, -1.5, 0);
    moe_settings_free(settings);

    settings = settings_from("context 1M; kv_cache q8_0; threads auto batch=4; parallel auto");
    assert_int_equal(settings->context, 1048576);
    assert_int_equal(settings->value_type, MOE_Q8_0);
    assert_int_equal(settings->threads + settings->parallel, 0);
    moe_settings_free(settings);
}

TEST(mistakes_are_named)
{
    static const char *const cases[][2] = {
        {"context", "write \"context auto|N\""},
        {"context 1 2", "number of arguments"},
        {"context 0", "context: \"0\" is not auto or a whole number from 2 to"},
        {"context -5", "\"-5\""},
        {"context 8kb", "\"8kb\""},
        {"context k", "\"k\""},
        {"context 1.5k", "\"1.5k\""},
        {"context 4096m", "\"4096m\""},
        {"context 99999999999999999999999k", "whole number"},
        {"context auto; context 8k", "\"context\" directive is duplicate"},
        {"parallel 257", "from 1 to 256"},
        {"threads 2 4", "\"4\" is not batch=N"},
        {"threads 2 batch=", "threads: \"\""},
        {"kv_cache f32", "\"f32\" is not f16 or q8_0"},
        {"kv_cache f16 tbq4", "\"tbq4\" is not supported"},
        {"kv_cache f16 f16 cpu", "\"cpu\" is not supported"},
        {"kv_cache f16 f16 f16", "at most two"},
        {"kv_cache auto f16", "auto takes no type"},
        {"mlock yes", "\"yes\" is not auto, on or off"},
        {"reasoning on budget=100", "\"budget=\" is not supported"},
        {"reasoning on keep", "\"keep\""},
        {"reasoning on preserve preserve", "twice"},
        {"sampling temp=1", "one of temperature, top_k"},
        {"sampling temperature=nan", "temperature must be a number"},
        {"sampling top_p=", "top_p must be"},
        {"sampling top_p=0,9", "not \"0,9\""},
        {"sampling repetition_penalty=0", "from 0.01 to 10"},
        {"sampling top_k=2.5", "top_k must be a whole number"},
        {"sampling top_k=0 top_k=1", "top_k is given twice"},
        {"sampling min_p=0 min_p=0", "min_p is given twice"},
        {"speculate off", "\"speculate\" is not supported"},
        {"contxt 8k", "unknown directive \"contxt\""},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        moe_settings *settings = moe_settings_new();
        moe_error err;
        assert_int_equal(apply_directives(settings, cases[i][0], &err), -1);
        assert_int_equal(err.kind, MOE_E_INVALID);
        assert_contains(err.message, cases[i][1]);
        moe_settings_free(settings);
    }
}

TEST(sampling_comes_from_settings_then_advice_then_neutral)
{
    moe_settings *settings = settings_from("sampling temperature=0");
    moe_advice advice = {
        .temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .min_p = 7, .repetition_penalty = NAN};
    const moe_sampling expected = {.top_k = 20, .top_p = 0.8F, .repetition_penalty = 1};
    const moe_sampling found = moe_settings_sampling(settings, &advice);
    assert_memory_equal(&found, &expected, sizeof(found));

    advice.top_k = 1e30F;
    assert_int_equal(moe_settings_sampling(settings, &advice).top_k, 0);
    moe_settings_free(settings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_directive_is_read),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(sampling_comes_from_settings_then_advice_then_neutral),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
