/* A model's directives: what each one sets, and how each mistake is named. */
#include "engine/run/settings.h"
#include "tests/support/checks.h"
#include "tests/support/directives.h"

TEST(every_directive_is_read)
{
    moe_settings *settings =
        settings_from("context 128k; parallel 3; kv_cache q8_0 f16; threads 6 batch=12; batch 512;"
                      "mlock off; reasoning on preserve budget=2k; tool_grammar syntax;"
                      "template /etc/chat.jinja;"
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
    assert_int_equal(settings->thinking_budget, 2048);
    assert_int_equal(settings->tool_grammar, MOE_TOOL_GRAMMAR_SYNTAX);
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

TEST(each_kv_type_is_read)
{
    static const struct {
        const char *text;
        moe_type keys, values;
    } cases[] = {
        {"kv_cache q4_0", MOE_Q4_0, MOE_Q4_0},      {"kv_cache FP8 tbq4", MOE_FP8, MOE_TBQ4},
        {"kv_cache tbq3", MOE_TBQ3, MOE_TBQ3},      {"kv_cache tbqp3 cpu", MOE_TBQP3, MOE_TBQ3},
        {"kv_cache tbqp3 f16", MOE_TBQP3, MOE_F16},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        moe_settings *settings = settings_from(cases[i].text);
        assert_int_equal(settings->key_type, cases[i].keys);
        assert_int_equal(settings->value_type, cases[i].values);
        moe_settings_free(settings);
    }
}

TEST(the_directives_of_saved_prompts_are_read)
{
    moe_settings *settings = settings_from("cache_size 1.5g; cache_path /var/saved max_size=300m");
    assert_true(settings->cache_chosen);
    assert_int_equal(settings->cache_size, 1610612736);
    assert_string_equal(moe_settings_cache_path(settings), "/var/saved");
    assert_int_equal(settings->disk_size, 314572800);
    moe_settings_free(settings);

    settings = settings_from("cache_size auto; cache_path saved");
    assert_false(settings->cache_chosen);
    assert_int_equal(settings->disk_size, 17179869184);
    moe_settings_free(settings);

    settings = settings_from("cache_size 0");
    assert_true(settings->cache_chosen && !settings->cache_size);
    assert_null(moe_settings_cache_path(settings));
    moe_settings_free(settings);
}

TEST(the_directives_of_cards_are_read)
{
    moe_settings *settings = settings_from(
        "backend /lib/b.so; devices 2 GPU-0a1B-; engines 2; cpu_experts 0;"
        "gpu_layers all; tensor_split 0.75 2; gpu_memory 5.5G; kv_cache q8_0 f16 cpu");
    const moe_gpu_settings *gpu = &settings->gpu;
    assert_string_equal(gpu->backend, "/lib/b.so");
    assert_int_equal(gpu->name_count, 2);
    assert_int_equal(gpu->names[0].number, 2);
    assert_string_equal(gpu->names[1].uuid, "GPU-0a1B-");
    assert_int_equal(settings->engines, 2);
    assert_int_equal(gpu->cpu_experts, 0);
    assert_int_equal(gpu->layers, MOE_ALL_LAYERS);
    assert_int_equal(gpu->share_count, 2);
    assert_near(gpu->shares[0], 0.75, 1e-12);
    assert_int_equal(gpu->memory, 5905580032);
    assert_true(gpu->cpu_kv);
    assert_int_equal(settings->value_type, MOE_F16);
    moe_settings_free(settings);

    settings = settings_from("devices auto; cpu_experts auto; tensor_split auto; gpu_memory 87.5%;"
                             "kv_cache auto cpu");
    gpu = &settings->gpu;
    assert_true(gpu->cpu_kv && !settings->kv_chosen && !gpu->none);
    assert_int_equal(gpu->name_count + gpu->share_count, 0);
    assert_true(gpu->cpu_experts == MOE_AUTO_LAYERS && gpu->layers == MOE_AUTO_LAYERS);
    assert_near(gpu->memory_percent, 87.5, 1e-12);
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
        {"kv_cache f32", "\"f32\" is not f16, q8_0, fp8, q4_0, tbq4, tbq3 or tbqp3"},
        {"kv_cache f16 q4_k", "\"q4_k\" is not f16"},
        {"kv_cache tbqp3 tbqp3", "tbqp3 is for keys only"},
        {"kv_cache cpu f16", "cpu comes once, after the types"},
        {"devices auto 0", "auto must stand alone"},
        {"devices 0 none", "none must stand alone"},
        {"devices cuda0", "\"cuda0\" is not a card's number from 0 to 15 or its UUID"},
        {"devices 0,1", "\"0,1\" is not a card's number"},
        {"devices k", "\"k\" is not a card's number"},
        {"devices GPU-", "is not a card's number"},
        {"devices 1 1", "\"1\" is given twice"},
        {"engines 0", "from 1 to 16"},
        {"engines auto", "from 1 to 16"},
        {"cpu_experts -1", "\"-1\" is not auto, all or a number of layers"},
        {"gpu_layers none", "gpu_layers: \"none\""},
        {"tensor_split 3,1", "\"3,1\" is not a share"},
        {"tensor_split 1 -1", "\"-1\" is not a share"},
        {"tensor_split nan 1", "\"nan\" is not a share"},
        {"tensor_split 0 0", "more than 0"},
        {"tensor_split auto 1", "auto must stand alone"},
        {"gpu_memory 0.9", "\"0.9\" is not a size from 1m"},
        {"gpu_memory 6gi", "\"6gi\" is not a size"},
        {"gpu_memory 99999999999999999999999t", "is not a size"},
        {"gpu_memory 0%", "not a percentage above 0"},
        {"gpu_memory 101%", "up to 100"},
        {"gpu_memory 5%%", "not a percentage"},
        {"devices none; gpu_layers 3", "\"gpu_layers\" needs a GPU, but \"devices none\""},
        {"gpu_memory 4g; devices none", "\"gpu_memory\" needs a GPU"},
        {"gpu_layers 0; cpu_experts 0", "but \"gpu_layers 0\" allows none"},
        {"tensor_split 1 2 3; devices 0 1", "it has 3, and \"devices\" names 2"},
        {"devices 0; engines 2", "\"engines 2\" needs a card for each engine"},
        {"kv_cache f16 f16 f16", "at most two"},
        {"kv_cache auto f16", "auto takes no type"},
        {"cache_size 8192", "\"8192\" is not a size from 1m"},
        {"cache_size -1g", "\"-1g\" is not a size"},
        {"cache_path max_size=1g", "the folder comes first"},
        {"cache_path /a 1g", "\"1g\" is not max_size=SIZE"},
        {"cache_path /a max_size=", "\"\" is not a size"},
        {"cache_path /a; cache_size 0", "there are none for \"cache_path\""},
        {"cache_size 0; cache_path /a", "there are none for \"cache_path\""},
        {"mlock yes", "\"yes\" is not auto, on or off"},
        {"reasoning on budget=0", "\"0\" is not auto or a whole number from 1"},
        {"reasoning on budget=1 budget=2", "twice"},
        {"tool_grammar strict", "\"strict\" is not on, syntax or off"},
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
        {"speculate on", "\"on\" is not auto, off, mtp or ngram"},
        {"speculate off depth=2", "off takes nothing after it"},
        {"speculate mtp 3", "\"3\" is not depth=N or file=PATH"},
        {"speculate mtp depth=0", "from 1 to 31"},
        {"speculate auto depth=32", "from 1 to 31"},
        {"speculate auto depth=1 depth=2", "depth is given twice"},
        {"speculate mtp file=", "the path is empty"},
        {"speculate ngram file=/a", "which ngram does not use"},
        {"mmproj cpu", "a path or auto comes first"},
        {"mmproj off cpu", "off takes nothing after it"},
        {"mmproj /a gpu", "\"gpu\" is not cpu or max_tokens=N"},
        {"mmproj /a cpu cpu", "cpu is given twice"},
        {"mmproj auto max_tokens=16385", "from 1 to 16384"},
        {"contxt 8k", "unknown directive \"contxt\""},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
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
        cmocka_unit_test(each_kv_type_is_read),
        cmocka_unit_test(the_directives_of_saved_prompts_are_read),
        cmocka_unit_test(the_directives_of_cards_are_read),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(sampling_comes_from_settings_then_advice_then_neutral),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
