/*
 * Habits are found once, not from each request's failure, so that how a turn is shown never depends
 * on what a later turn holds.
 */
#include "engine/chat/habits.h"

#include <ctype.h>
#include <string.h>

#include "engine/chat/markup.h"
#include "engine/chat/prompt.h"

#define MAX_TRIAL_TURNS 8
#define SOUGHT "Sought"
#define OTHER "Filler"

#define WHOLE_TOOL                                                               \
    "[{\"type\":\"function\",\"function\":{\"name\":\"f\",\"description\":\"\"," \
    "\"parameters\":{\"type\":\"object\",\"properties\":{}}}}]"
#define SPARSE_TOOLS                                                                              \
    "[{\"type\":\"function\",\"function\":{\"name\":\"f\"}},{\"type\":\"function\",\"function\":" \
    "{\"name\":\"g\",\"parameters\":{\"properties\":{\"a\":true}}}}]"

static moe_buf borrowed(const char *text)
{
    return (moe_buf){.data = (char *)text, .size = strlen(text)};
}

/*
 * The letters are system, user, assistant and tool; a thought that is reasoned; a call; and a
 * user's turn wrapped as a result. A capital holds the text that is sought.
 */
static moe_message message_for(char letter, moe_call *call)
{
    const char *text = isupper(letter) ? SOUGHT : OTHER;
    const moe_str id = moe_str_of("call00001");
    switch (tolower(letter)) {
    case 's':
        return (moe_message){.role = MOE_ROLE_SYSTEM, .content = borrowed(text)};
    case 'a':
        return (moe_message){.role = MOE_ROLE_ASSISTANT, .content = borrowed(text)};
    case 'r':
        return (moe_message){
            .role = MOE_ROLE_ASSISTANT, .content = borrowed(OTHER), .reasoning = borrowed(text)};
    case 'c':
        *call = (moe_call){id, moe_str_of(text), call->arguments};
        return (moe_message){.role = MOE_ROLE_ASSISTANT, .calls = call, .call_count = 1};
    case 't':
        return (moe_message){.role = MOE_ROLE_TOOL, .content = borrowed(text), .call_id = id};
    case 'w':
        return (moe_message){.role = MOE_ROLE_USER,
                             .content = borrowed(MOE_RESULT_OPEN OTHER MOE_RESULT_CLOSE)};
    default:
        return (moe_message){.role = MOE_ROLE_USER, .content = borrowed(text)};
    }
}

/* Leaves `prompt` empty if the template refuses. */
static void render_trial(const moe_chat_format *format, const char *letters, const char *tools,
                         moe_prompt *prompt)
{
    moe_message messages[MAX_TRIAL_TURNS];
    json_t *arguments = json_pack("{ss}", "a", strchr(letters, 'C') ? SOUGHT : OTHER);
    moe_call call = {.arguments = arguments};
    moe_conversation conversation = {
        .messages = messages,
        .tools = tools ? json_loads(tools, 0, NULL) : NULL,
        .no_generation_prompt = true,
    };
    for (; *letters; letters++)
        messages[conversation.message_count++] = message_for(*letters, &call);
    moe_error ignored;
    moe_prompt_render(format, &conversation, prompt, &ignored);
    json_decref(conversation.tools);
    json_decref(arguments);
}

static bool shows(const moe_chat_format *format, const char *letters, const char *tools)
{
    moe_prompt prompt;
    render_trial(format, letters, tools, &prompt);
    const bool found = prompt.rendered.text.data && strstr(prompt.rendered.text.data, SOUGHT);
    moe_prompt_free(&prompt);
    return found;
}

/* Between two users' texts lie the end of one turn and the start of the next. */
static void find_frame(const moe_chat_format *format, moe_habits *habits)
{
    moe_prompt prompt;
    render_trial(format, "uU", NULL, &prompt);
    const char *text = prompt.rendered.text.data;
    const char *first = text ? strstr(text, OTHER) : NULL;
    const char *second = first ? strstr(first, SOUGHT) : NULL;
    if (second) {
        const char *between = first + strlen(OTHER), *after = second + strlen(SOUGHT);
        const size_t size = (size_t)(second - between), closing = strlen(after);
        if (closing <= size && size < MOE_FRAME_SIZE && !memcmp(between, after, closing)) {
            memcpy(habits->after_user, after, closing + 1);
            memcpy(habits->before_user, between + closing, size - closing);
        }
    }
    moe_prompt_free(&prompt);
}

moe_habits moe_find_habits(moe_chat_format format)
{
    format.habits = (moe_habits){0};
    moe_habits habits = {0};
    if (!format.template || !shows(&format, "Uau", NULL))
        return habits;

    habits.loses_system = !shows(&format, "Su", NULL);
    habits.loses_late_system = !shows(&format, "uaSu", NULL);
    habits.loses_tool_history =
        !shows(&format, "uCt", WHOLE_TOOL) || !shows(&format, "ucT", WHOLE_TOOL);
    habits.needs_alternation = !shows(&format, "uU", NULL);
    habits.needs_whole_tools =
        shows(&format, "U", WHOLE_TOOL) && !shows(&format, "U", SPARSE_TOOLS);
    if (habits.needs_alternation)
        return habits;
    habits.needs_question = !shows(&format, "A", NULL);
    habits.forgets_at_questions = !shows(&format, "uRu", NULL) && shows(&format, "uRw", NULL);
    find_frame(&format, &habits);
    return habits;
}
