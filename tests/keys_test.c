/* The keys file: its options, its secrets, and the line and words of each mistake. */
#include "engine/moe.h"
#include "tests/support/checks.h"

/* The SHA-256 of "abc" and of nothing, from FIPS 180's examples. */
#define ABC "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define LETTERS_63 "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789x"
#define BYTES(text) text, sizeof(text) - 1

/* From a copy with no NUL after it, so that ASan sees a read past the end. */
static moe_keyring *parse(const char *text, size_t size, size_t *line, moe_error *err)
{
    char *copy = malloc(size ? size : 1);
    memcpy(copy, text, size);
    moe_keyring *keys = moe_keyring_parse(copy, size, line, err);
    free(copy);
    return keys;
}

static moe_keyring *keys_from(const char *text)
{
    size_t line;
    moe_error err;
    moe_keyring *keys = parse(text, strlen(text), &line, &err);
    if (!keys)
        fail_msg("%zu: %s", line, err.message);
    return keys;
}

static const char *owner(const moe_keyring *keys, const char *secret)
{
    const moe_api_key *key = moe_keyring_find(keys, secret, strlen(secret));
    return key ? key->name : "nobody";
}

static int set(moe_quota *quota, const char *word)
{
    moe_error err;
    return moe_quota_set(quota, word, strlen(word), &err);
}

TEST(every_option_is_read)
{
    moe_keyring *keys = keys_from("zed@x.org s requests=5r/m tokens=1000000000000t/d concurrent=3 "
                                  "delay=1m30s weight=7 models=a,org/b:q4 cache=team admin\n"
                                  "\n" LETTERS_63 " t");
    assert_int_equal(moe_keyring_count(keys), 2);
    const moe_api_key *key = moe_keyring_at(keys, 0);
    assert_string_equal(key->name, "zed@x.org");
    assert_true(key->quota.requests.amount == 5 && key->quota.requests.period == 60);
    assert_true(key->quota.tokens.amount == 1000000000000 && key->quota.tokens.period == 86400);
    assert_int_equal(key->quota.concurrent, 3);
    assert_int_equal(key->quota.delay_ms, 90000);
    assert_int_equal(key->weight, 7);
    assert_memory_equal(key->models, "a\0org/b:q4\0", 12);
    assert_string_equal(key->cache, "team");
    assert_true(key->admin);

    key = moe_keyring_at(keys, 1);
    assert_string_equal(key->name, LETTERS_63);
    assert_true(key->line == 3 && key->weight == 1);
    assert_false(key->quota.stated || key->models || key->cache[0] || key->admin);
    moe_keyring_free(keys);
}

TEST(secrets_are_whole_words)
{
    moe_keyring *keys = keys_from("a x#y=\"z # q\n#b w\nc SHA256:" ABC "\n"
                                  "\xEF\xBB\xBF"
                                  "d\xC2\xA0v\xC2\xA0#admin");
    assert_string_equal(owner(keys, "x#y=\"z"), "a");
    assert_string_equal(owner(keys, "abc"), "c");
    assert_string_equal(owner(keys, "v"), "d");
    assert_false(moe_keyring_at(keys, 2)->admin);
    const char *const wrong[] = {"", "x", "q", "w", "a", "ab", "abcd", ABC};
    for (int i = 0; i < MOE_COUNT(wrong); i++)
        assert_string_equal(owner(keys, wrong[i]), "nobody");
    assert_null(moe_keyring_find(keys, "abc", 4));
    moe_keyring_free(keys);
}

TEST(each_byte_of_a_digest_counts)
{
    for (size_t i = 0; i < 64; i++) {
        char text[] = "a sha256:" ABC;
        text[9 + i] = text[9 + i] == '0' ? 'F' : '0';
        moe_keyring *keys = keys_from(text);
        assert_string_equal(owner(keys, "abc"), "nobody");
        moe_keyring_free(keys);
    }
}

TEST(mistakes_have_a_line_and_quote_nothing)
{
    static const struct {
        const char *text;
        size_t size, line;
        const char *message;
    } cases[] = {
        {BYTES("\r\n\r\nhush"), 3, "a name and then a secret"},
        {BYTES("\r\ra #hush"), 3, "cannot start with #"},
        {BYTES("a admin"), 1, "a name and then a secret"},
        {BYTES("a requests=5r/m"), 1, "a name and then a secret"},
        {BYTES("a models=hush"), 1, "a name and then a secret"},
        {BYTES("a weight=2"), 1, "a name and then a secret"},
        {BYTES("a cache=hush"), 1, "a name and then a secret"},
        {BYTES("a: hush"), 1, "a key's name is"},
        {BYTES("- hush"), 1, "a key's name is"},
        {BYTES(LETTERS_63 "x hush"), 1, "a key's name is"},
        {BYTES("a = hush"), 1, "word 3 is none of"},
        {BYTES("a \"hush\""), 1, "without quotes"},
        {BYTES("a hush;"), 1, "without a semicolon"},
        {BYTES("a hush\xE2\x80\x8B"), 1, "not printable ASCII"},
        {BYTES("a hush\x7F"), 1, "not printable ASCII"},
        {BYTES("a sha256:hush"), 1, "64 hexadecimal digits"},
        {BYTES("a sha256:" ABC "0"), 1, "64 hexadecimal digits"},
        {BYTES("a sha256:" LETTERS_63 "0"), 1, "64 hexadecimal digits"},
        {BYTES("a sha256:" NOTHING), 1, "empty secret"},
        {BYTES("a x models=m admin hush"), 1, "word 5 is none of"},
        {BYTES("a x weight=0"), 1, "weight= takes"},
        {BYTES("a x weight=1001"), 1, "weight= takes"},
        {BYTES("a x weight=1.5"), 1, "weight= takes"},
        {BYTES("a x models="), 1, "models= takes"},
        {BYTES("a x models=m, n"), 1, "models= takes"},
        {BYTES("a x models=m,,n"), 1, "models= takes"},
        {BYTES("a x cache="), 1, "cache= takes"},
        {BYTES("a x models=m models=n"), 1, "models= is given twice"},
        {BYTES("a x weight=1 weight=1"), 1, "weight= is given twice"},
        {BYTES("a x cache=g cache=g"), 1, "cache= is given twice"},
        {BYTES("a x delay=off delay=1"), 1, "delay= is given twice"},
        {BYTES("z 1 models=m\na 2\nz 3\na 4"), 3, "line 1 has the same name"},
        {BYTES("a hush\nb hush\na 3"), 2, "line 1 has the same secret"},
        {BYTES("a sha256:" ABC "\n\nb abc"), 3, "line 1 has the same secret"},
        {BYTES("a x\nb\0 \0y\0"), 2, "save the file as UTF-8"},
        {BYTES("\xFF\xFE\n\0z\0 \0x\0y"), 2, "save the file as UTF-8"},
        {BYTES("\xFF\xFEz\0 \0x\0\0\xD8"), 1, "save the file as UTF-8"},
        {BYTES("\xFF\xFEz\0 \0x\0\0\xDC"), 1, "save the file as UTF-8"},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        size_t line;
        moe_error err;
        if (parse(cases[i].text, cases[i].size, &line, &err))
            fail_msg("\"%s\" was accepted", cases[i].text);
        assert_contains(err.message, cases[i].message);
        assert_int_equal(line, cases[i].line);
        assert_null(strstr(err.message, "hush"));
    }
}

TEST(limits_are_read_or_refused)
{
    static const struct {
        const char *word;
        uint32_t ms;
    } delays[] = {{"delay=0", 0},       {"delay=off", 0},       {"delay=45", 45000},
                  {"delay=250ms", 250}, {"delay=1d", 86400000}, {"delay=1h2m3s4ms", 3723004},
                  {"delay=1m30", 90000}};
    for (int i = 0; i < MOE_COUNT(delays); i++) {
        moe_quota quota = {0};
        assert_int_equal(set(&quota, delays[i].word), 0);
        assert_int_equal(quota.delay_ms, delays[i].ms);
    }

    const char *const bad[] = {"",
                               "requests",
                               "requests=",
                               "requests=5",
                               "requests=5r/",
                               "requests=0r/m",
                               "requests=5t/m",
                               "requests=-5r/m",
                               "requests=5r/ms",
                               "requests=5r/w",
                               "tokens=1,000t/m",
                               "tokens=1.5t/s",
                               "tokens=1000000000001t/d",
                               "tokens=18446744073709551617t/d",
                               "concurrent=0",
                               "concurrent=2x",
                               "concurrent=4294967297",
                               "delay=",
                               "delay=s",
                               "delay=1s1m",
                               "delay=25h",
                               "delay=1.5s",
                               "delay=5M",
                               "weight=2"};
    for (int i = 0; i < MOE_COUNT(bad); i++) {
        moe_quota quota = {0};
        if (!set(&quota, bad[i]) || quota.stated)
            fail_msg("\"%s\" was accepted", bad[i]);
    }
}

TEST(each_limit_leaves_the_others)
{
    moe_quota quota = {0};
    assert_false(set(&quota, "requests=1r/s") || set(&quota, "tokens=9t/h") ||
                 set(&quota, "concurrent=off") || set(&quota, "delay=2s"));
    assert_true(quota.requests.amount == 1 && quota.requests.period == 1);
    assert_true(quota.tokens.amount == 9 && quota.tokens.period == 3600);
    assert_true(quota.concurrent == 0 && quota.stated & MOE_QUOTA_CONCURRENT);
    assert_int_equal(quota.delay_ms, 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_option_is_read),
        cmocka_unit_test(secrets_are_whole_words),
        cmocka_unit_test(each_byte_of_a_digest_counts),
        cmocka_unit_test(mistakes_have_a_line_and_quote_nothing),
        cmocka_unit_test(limits_are_read_or_refused),
        cmocka_unit_test(each_limit_leaves_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
