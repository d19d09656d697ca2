/* What only a C caller can do to a tokenizer: share it, and hand it what no JSON can hold. */
#include <pthread.h>

#include "engine/text/tokenizer.h"
#include "tests/support/checks.h"

#define THREADS 4

static moe_str tokens[] = {{"a", 1}, {"b", 1}, {"Ġ", 2}, {"ab", 2}, {"Ġab", 4}, {"[PAD5]", 6}};
static uint8_t kinds[] = {1, 1, 1, 1, 1, MOE_TOKEN_UNUSED};
static moe_str merges[] = {{"a b", 3}, {"Ġ ab", 5}};
static const moe_vocab vocab = {.count = 6,
                                .tokens = tokens,
                                .kinds = kinds,
                                .merge_count = 2,
                                .merges = merges,
                                .splitter = "qwen35"};

static int tokenize(const moe_tokenizer *tokenizer, const char *text, size_t covered,
                    moe_tokens *out, moe_error *err)
{
    return moe_tokenize(tokenizer, moe_str_of(text), &(moe_stretch){covered, MOE_MATCH_ALL}, 1,
                        SIZE_MAX, out, err);
}

static void *tokenize_often(void *tokenizer)
{
    static const int32_t expected[] = {3, 4, 2, 1, 0, 4};
    bool right = true;
    for (int i = 0; right && i < 200; i++) {
        moe_error err;
        moe_tokens out = {0};
        right = !tokenize(tokenizer, "ab ab ba ab", 11, &out, &err) && out.count == 6 &&
                !memcmp(out.ids, expected, sizeof(expected));
        free(out.ids);
    }
    return right ? tokenizer : NULL;
}

static void threads_share_a_tokenizer(void **state)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, tokenize_often, *state), 0);
    for (int i = 0; i < THREADS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
}

static void broken_arguments_are_errors(void **state)
{
    moe_error err;
    moe_tokens out = {0};
    assert_int_equal(tokenize(*state, "ab\xF0", 3, &out, &err), -1);
    assert_string_equal(err.message, "the text is not valid UTF-8");
    assert_int_equal(tokenize(*state, "ab", 1, &out, &err), -1);
    assert_string_equal(err.message, "the stretches do not cover the text");
}

static void padding_stands_for_nothing(void **state)
{
    assert_true(moe_str_is(moe_token_bytes(*state, 4), " ab"));
    assert_int_equal(moe_token_bytes(*state, 5).size, 0);
    assert_int_equal(moe_token_find_added(*state, "[PAD5]"), -1);
}

TEST(an_unknown_splitter_is_named)
{
    moe_error err;
    assert_null(moe_tokenizer_new(&(moe_vocab){.splitter = "tekken"}, &err));
    assert_contains(err.message, "unsupported pre-tokenizer \"tekken\" (supported: qwen35");
}

static int set_up(void **state)
{
    moe_error err;
    *state = moe_tokenizer_new(&vocab, &err);
    return *state ? 0 : -1;
}

static int tear_down(void **state)
{
    moe_tokenizer_free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_tokenizer),
        cmocka_unit_test(broken_arguments_are_errors),
        cmocka_unit_test(padding_stands_for_nothing),
        cmocka_unit_test(an_unknown_splitter_is_named),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
