/* What only a C caller can do to a template: share it, and hand it what no JSON text can hold. */
#include <pthread.h>

#include "engine/text/template.h"
#include "tests/support/checks.h"

#define THREADS 4

typedef struct shared_job {
    moe_template *template;
    moe_variable messages;
} shared_job;

static moe_template *parse(const char *source, moe_error *err)
{
    return moe_template_parse(moe_str_of(source), err);
}

static void *render_often(void *argument)
{
    const shared_job *job = argument;
    for (int i = 0; i < 20; i++) {
        moe_error err;
        moe_rendered out;
        const bool right = !moe_template_render(job->template, &job->messages, 1, &out, &err) &&
                           !strcmp(out.text.data, "<<x<<y") && out.span_count == 4;
        moe_rendered_free(&out);
        if (!right)
            return NULL;
    }
    return argument;
}

/* The template appends to a joined literal, and makes enough garbage for collections to run. */
TEST(threads_share_a_template_and_its_variables)
{
    moe_error err;
    json_t *messages = json_pack("[{ss}{ss}]", "c", "x", "c", "y");
    shared_job job = {parse("{% set open = '<' '<' %}{% for m in messages %}"
                            "{% set junk = m.c * 300000 %}{{ open + m.c }}{% endfor %}",
                            &err),
                      {"messages", messages, MOE_FROM_MESSAGES}};
    assert_non_null(job.template);

    pthread_t threads[THREADS];
    void *outcomes[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, render_often, &job), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], &outcomes[i]);
    for (int i = 0; i < THREADS; i++)
        assert_ptr_equal(outcomes[i], &job);
    moe_template_free(job.template);
    json_decref(messages);
}

TEST(broken_utf8_is_refused)
{
    moe_error err;
    assert_null(parse("fine\ncaf\xE9", &err));
    assert_string_equal(err.message, "template line 2: the template is not UTF-8");

    moe_template *template = parse("before{{ a }}", &err);
    json_t *broken = json_string_nocheck("\xC3");
    moe_rendered out;
    assert_int_equal(moe_template_render(template, &(moe_variable){"a", broken, MOE_FROM_REQUEST},
                                         1, &out, &err),
                     -1);
    assert_int_equal(err.kind, MOE_E_INVALID);
    assert_null(out.text.data);
    assert_int_equal(out.span_count, 0);
    json_decref(broken);
    moe_template_free(template);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_template_and_its_variables),
        cmocka_unit_test(broken_utf8_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
