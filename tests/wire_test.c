/* The host's events among the engine's: a stream stays in order wherever a keep-alive falls. */
#include "engine/api/wire.h"
#include "tests/support/tiny_service.h"

static void take(moe_buf *sent, moe_text text)
{
    assert_non_null(text.data);
    moe_buf_add(sent, text.data, text.size);
    free(text.data);
}

/* What the engine writes for a letter. The text imitates what the host looks for. */
static void put_step(moe_buf *out, char step)
{
    static const char decoy[] =
        "}\n\nevent: content_block_stop\n\"content_block\":{\"type\":\"text\"";
    const char *block = step == 'H' ? "thinking" : step == 'T' ? "text" : "tool_use";
    if (step == 'd') {
        moe_begin_event(out, "content_block_delta");
        moe_put_string(out, ",\"decoy\":", moe_str_of(decoy));
    } else if (step == 's' || step == 'e') {
        moe_begin_event(out, step == 's' ? "content_block_stop" : "message_delta");
    } else {
        moe_begin_event(out, "content_block_start");
        moe_buf_printf(out, ",\"content_block\":{\"type\":\"%s\"}", block);
    }
    moe_end_event(out);
}

/* In `steps` a dot is a keep-alive and ! an error. The engine's steps between come in one frame. */
static json_t *play(moe_route route, moe_head head, const char *steps)
{
    moe_job job;
    moe_job_init(&job, route, "m", 0);
    moe_stream stream = {.job = &job, .head = head};
    moe_buf sent = {0}, frame = {0};
    take(&sent, moe_write_opening(&stream));
    for (; *steps; steps++) {
        if (*steps == '.')
            take(&sent, moe_write_keepalive(&stream));
        else if (*steps == '!')
            take(&sent, moe_write_error_event(&stream, &(moe_error){MOE_E_BUSY, "", "full"}));
        else
            put_step(&frame, *steps);
        if (strchr(".!", steps[1])) {
            take(&sent, moe_write_relayed(&stream, frame.data, frame.size));
            moe_buf_free(&frame);
        }
    }

    json_t *events = json_array();
    for (const char *at = sent.data, *end; *at; at = end + 2) {
        char name[64];
        int data = 0;
        assert_int_equal(sscanf(at, "event: %63[^\n]\ndata: %n", name, &data), 1);
        assert_non_null(end = strstr(at, "\n\n"));
        json_t *event = tiny_parse(at + data, (size_t)(end - at - data));
        assert_string_equal(json_string_value(json_object_get(event, "type")), name);
        json_array_append_new(events, event);
    }
    moe_buf_free(&sent);
    return events;
}

static const char *type_of(const json_t *object)
{
    return json_string_value(json_object_get(object, "type"));
}

TEST(responses_events_are_numbered_without_a_gap)
{
    json_t *events = play(MOE_ROUTE_RESPONSES, (moe_head){0}, "..ddd.d!");
    assert_int_equal(json_array_size(events), 10);
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *number = json_object_get(json_array_get(events, i), "sequence_number");
        assert_true(json_is_integer(number));
        assert_int_equal(json_integer_value(number), i);
    }
    assert_string_equal(type_of(json_array_get(events, 0)), "response.created");
    assert_string_equal(type_of(json_array_get(events, 7)), "response.in_progress");
    assert_json(json_object_get(json_object_get(json_array_get(events, 9), "response"), "error"),
                "{'code':'server_error','message':'full'}");
    json_decref(events);
}

/* Shows each event after message_start by its own type, or its block's or delta's, and its index.
 */
static void assert_blocks(bool thinking, const char *steps, const char *expected)
{
    json_t *events = play(MOE_ROUTE_MESSAGES, (moe_head){1, 42, thinking}, steps);
    const json_t *message = json_object_get(json_array_get(events, 0), "message");
    assert_json(json_object_get(json_object_get(message, "usage"), "input_tokens"), "42");

    moe_buf shown = {0};
    for (size_t i = 1; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i), *index = json_object_get(event, "index");
        const json_t *inner = json_object_get(event, "content_block");
        inner = inner ? inner : json_object_get(event, "delta");
        const char *type = type_of(inner ? inner : event);
        moe_buf_printf(&shown, "%s%s", i > 1 ? " " : "",
                       index && !inner ? type + strlen("content_block_") : type);
        if (index)
            moe_buf_printf(&shown, ":%d", (int)json_integer_value(index));
    }
    assert_string_equal(shown.data, expected);
    moe_buf_free(&shown);
    json_decref(events);
}

TEST(blocks_get_their_index)
{
    assert_blocks(true, "HdsUdse",
                  "thinking:0 delta:0 stop:0 tool_use:1 delta:1 stop:1 message_delta");
}

TEST(the_engine_goes_on_in_the_block_of_a_keepalive)
{
    assert_blocks(
        true, "..HdsTs",
        "ping thinking:0 thinking_delta:0 ping thinking_delta:0 delta:0 stop:0 text:1 stop:1");
    assert_blocks(false, ".Tds", "ping text:0 text_delta:0 delta:0 stop:0");
}

TEST(a_block_that_the_engine_does_not_want_is_closed)
{
    assert_blocks(false, ".Uds", "ping text:0 text_delta:0 stop:0 tool_use:1 delta:1 stop:1");
    assert_blocks(true, ".e", "ping thinking:0 thinking_delta:0 stop:0 message_delta");
}

TEST(a_keepalive_in_mid_reply_fits_the_open_block)
{
    assert_blocks(true, "H.s.Td.sU.!",
                  "thinking:0 ping thinking_delta:0 stop:0 ping text:1 text_delta:1 delta:1 ping "
                  "text_delta:1 stop:1 tool_use:2 ping input_json_delta:2 error");
}

TEST(only_responses_take_overflow_in_the_stream)
{
    const moe_error overflow = {.kind = MOE_E_CONTEXT}, invalid = {.kind = MOE_E_INVALID};
    assert_true(moe_error_opens_stream(MOE_ROUTE_RESPONSES, &overflow));
    assert_false(moe_error_opens_stream(MOE_ROUTE_RESPONSES, &invalid));
    assert_false(moe_error_opens_stream(MOE_ROUTE_CHAT, &overflow));
    assert_false(moe_error_opens_stream(MOE_ROUTE_MESSAGES, &overflow));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(responses_events_are_numbered_without_a_gap),
        cmocka_unit_test(blocks_get_their_index),
        cmocka_unit_test(the_engine_goes_on_in_the_block_of_a_keepalive),
        cmocka_unit_test(a_block_that_the_engine_does_not_want_is_closed),
        cmocka_unit_test(a_keepalive_in_mid_reply_fits_the_open_block),
        cmocka_unit_test(only_responses_take_overflow_in_the_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
