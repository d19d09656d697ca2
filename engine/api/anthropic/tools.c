/*
 * Tools and the choice among them. A deferred tool stays out of the list at the top of the prompt.
 * It is defined where the history first refers to it, so finding one changes nothing before that.
 */

#include "engine/api/anthropic/anthropic.h"
#include "engine/api/content.h"
#include "engine/api/write.h"

#define HOSTED_SEARCH "tool_search_tool_"

/* Claude Code's own search. With it, the tools that have not been found are not even listed. */
#define CLIENT_SEARCH "ToolSearch"

/* Other kinds are hosted, or have a schema that only Anthropic's models know. */
static bool is_callable(const moe_field *tool)
{
    return !moe_member(tool, "type").value || moe_has_type(tool, "custom") ||
           moe_member(tool, "input_schema").value;
}

static bool is_deferred(const moe_field *tool)
{
    return moe_read_bool(moe_member(tool, "defer_loading"), false);
}

/* Only a tool that is shown, and that the client runs, can find a hidden one. */
static bool can_find_tools(moe_field list, size_t count)
{
    bool has_shown = false;
    for (size_t i = 0; i < count; i++) {
        const moe_field tool = moe_element(&list, i);
        if (moe_str_starts(moe_read_text(moe_member(&tool, "type")), HOSTED_SEARCH))
            return false;
        has_shown |= is_callable(&tool) && !is_deferred(&tool);
    }
    return has_shown;
}

static void add_tool(const moe_field *tool, bool hidden, moe_anthropic_input *input)
{
    const moe_field name = moe_required(moe_member(tool, "name"));
    const moe_field schema = moe_member(tool, "input_schema");
    const moe_tool_spec spec = {
        .name = moe_read_text(name),
        .description = moe_read_text(moe_member(tool, "description")),
        .parameters = moe_read_object(schema) ? schema.value : NULL,
        .deferred = hidden,
    };
    input->tools->open_names |= is_deferred(tool) || moe_str_is(spec.name, CLIENT_SEARCH);
    if (moe_field_failed(name) || moe_toolset_find(input->tools, spec.name))
        return;

    moe_error cause;
    if (moe_toolset_add(input->tools, &spec, &cause))
        moe_refuse_because(name, &cause);
    else if (hidden && json_object_setn_nocheck(input->unseen, spec.name.data, spec.name.size,
                                                (json_t *)tool->value))
        moe_fail_memory(name.err);
}

static bool is_chosen(const moe_field *tool, const moe_field *choice)
{
    return json_equal(moe_member(tool, "name").value, moe_member(choice, "name").value);
}

static void read_tool(const moe_field *tool, const moe_field *choice, bool may_hide,
                      moe_anthropic_input *input)
{
    if (!moe_read_object(moe_required(*tool)))
        return;
    /* The tool, or its parameters, would be lost in silence. */
    if (!moe_member(tool, "input_schema").value &&
        (moe_member(tool, "function").value || moe_has_type(tool, "function") ||
         (is_callable(tool) && moe_member(tool, "parameters").value)))
        moe_refuse(*tool, "has OpenAI's form; here a tool has `name` and `input_schema`");
    else if (is_callable(tool))
        add_tool(tool, may_hide && is_deferred(tool) && !is_chosen(tool, choice), input);
    else if (is_chosen(tool, choice))
        moe_refuse(moe_member(choice, "name"), "names a hosted tool, and this server runs none");
}

static void read_choice(const moe_field *choice, moe_toolset *tools)
{
    if (!moe_read_object(*choice))
        return;
    tools->one_call = moe_read_bool(moe_member(choice, "disable_parallel_tool_use"), false);
    if (moe_has_type(choice, "any")) {
        tools->choice = MOE_CHOOSE_REQUIRED;
    } else if (moe_has_type(choice, "none")) {
        tools->choice = MOE_CHOOSE_NONE;
    } else if (moe_has_type(choice, "tool")) {
        const moe_field name = moe_required(moe_member(choice, "name"));
        const moe_str text = moe_read_text(name);
        moe_error cause;
        if (!moe_field_failed(name) && moe_toolset_force(tools, (moe_str){0}, text, &cause))
            moe_refuse_because(name, &cause);
    } else if (!moe_has_type(choice, "auto")) {
        moe_refuse(moe_member(choice, "type"), "must be \"auto\", \"any\", \"tool\" or \"none\"");
    }
}

void moe_anthropic_read_tools(const moe_field *body, moe_anthropic_input *input)
{
    const moe_field list = moe_member(body, "tools"), choice = moe_member(body, "tool_choice");
    const size_t count = moe_read_array(list, MOE_MAX_TOOLS);
    const bool may_hide = can_find_tools(list, count);
    input->unseen = json_object();
    for (size_t i = 0; i < count && !moe_field_failed(list); i++) {
        const moe_field tool = moe_element(&list, i);
        read_tool(&tool, &choice, may_hide, input);
    }
    read_choice(&choice, input->tools);
}

static void put_member(moe_buf *out, const char *before, const json_t *tool, const char *key)
{
    const json_t *value = json_object_get(tool, key);
    if (!value || json_is_null(value))
        return;
    moe_buf_puts(out, before);
    moe_json_write(out, value);
}

static void add_news(moe_buf *content, moe_str name, const char *news)
{
    moe_append_text(content, MOE_BETWEEN_BLOCKS, moe_str_of("[The tool "));
    moe_buf_add(content, name.data, name.size);
    moe_buf_puts(content, news);
}

/* The definition comes once, in the form that the tools at the top have. */
static void announce(moe_field name_field, moe_anthropic_input *input, moe_buf *content)
{
    const moe_str name = moe_read_text(name_field);
    if (!name.size)
        return;
    add_news(content, name, " is available.]");
    const json_t *tool = json_object_getn(input->unseen, name.data, name.size);
    if (!tool)
        return;
    moe_put_string(content, "\n{\"type\": \"function\", \"function\": {\"name\": ", name);
    put_member(content, ", \"description\": ", tool, "description");
    put_member(content, ", \"parameters\": ", tool, "input_schema");
    moe_buf_puts(content, "}}");
    json_object_deln(input->unseen, name.data, name.size);
}

/* A tool that comes in mid-history cannot undo a named choice. */
static void add_late_tool(const moe_field *definition, moe_anthropic_input *input)
{
    moe_toolset *tools = input->tools;
    const size_t count = tools->count;
    add_tool(definition, tools->shown != NULL, input);
    if (!tools->restricted)
        return;
    tools->open_names = false;
    if (tools->count > count)
        tools->items[count].allowed = false;
}

bool moe_anthropic_read_tool_news(const moe_field *block, moe_anthropic_input *input,
                                  moe_buf *content)
{
    const moe_field tool = moe_member(block, "tool");
    const moe_field definition = moe_member(&tool, "definition");
    if (moe_has_type(block, "tool_reference")) {
        announce(moe_member(block, "tool_name"), input, content);
    } else if (moe_has_type(block, "tool_removal")) {
        const moe_str name = moe_read_text(moe_member(&tool, "name"));
        if (name.size)
            add_news(content, name, " is no longer available.]");
    } else if (!moe_has_type(block, "tool_addition")) {
        return false;
    } else if (moe_has_type(&tool, "tool_reference")) {
        announce(moe_member(&tool, "name"), input, content);
    } else if (moe_read_object(definition) && is_callable(&definition)) {
        add_late_tool(&definition, input);
        announce(moe_member(&definition, "name"), input, content);
    }
    return true;
}
