/* Function, custom and namespace tools, and the choice among them. */
#include "engine/api/options.h"
#include "engine/api/responses/responses.h"

/* A tool without a type is a function. */
static bool is_callable(const moe_field *tool)
{
    const moe_str type = moe_read_text(moe_member(tool, "type"));
    return !type.data || moe_str_is(type, "function") || moe_str_is(type, "custom");
}

static void read_tool(const moe_field *tool, moe_str space, moe_toolset *tools)
{
    const moe_field name = moe_member(tool, "name");
    if (!name.value && moe_member(tool, "function").value)
        moe_refuse(name, "is required: in this API it stands beside `type`, not in `function`");
    moe_tool_spec spec = {
        .space = space,
        .name = moe_read_text(moe_required(name)),
        .description = moe_read_text(moe_member(tool, "description")),
        .custom = moe_has_type(tool, "custom"),
    };
    const moe_field parameters = moe_member(tool, "parameters"),
                    format = moe_member(tool, "format");
    if (!spec.custom && moe_read_object(parameters))
        spec.parameters = parameters.value;
    if (spec.custom && moe_read_object(format)) {
        spec.syntax = moe_read_text(moe_member(&format, "syntax"));
        spec.grammar = moe_read_text(moe_member(&format, "definition"));
    }
    /* It is shown all the same, since the search that would find it is a hosted tool. */
    tools->open_names |= moe_read_bool(moe_member(tool, "defer_loading"), false);

    moe_error cause;
    if (!moe_field_failed(*tool) && moe_toolset_add(tools, &spec, &cause))
        moe_refuse_because(*tool, &cause);
}

static void read_namespace(const moe_field *group, moe_toolset *tools)
{
    const moe_str space = moe_read_text(moe_required(moe_member(group, "name")));
    const moe_field list = moe_member(group, "tools");
    const size_t count = moe_read_array(list, MOE_MAX_TOOLS);
    for (size_t i = 0; i < count && !moe_field_failed(list); i++) {
        const moe_field tool = moe_required(moe_element(&list, i));
        if (moe_read_object(tool) && is_callable(&tool))
            read_tool(&tool, space, tools);
    }
}

/* Hosted kinds, such as web_search, are another server's business and are left out. */
void moe_responses_read_tools(moe_field list, moe_toolset *tools, moe_buf *echo)
{
    const size_t count = moe_read_array(list, MOE_MAX_TOOLS);
    const char *separator = "";
    for (size_t i = 0; i < count && !moe_field_failed(list); i++) {
        const moe_field tool = moe_required(moe_element(&list, i));
        if (!moe_read_object(tool))
            return;
        if (is_callable(&tool))
            read_tool(&tool, (moe_str){0}, tools);
        else if (moe_has_type(&tool, "namespace"))
            read_namespace(&tool, tools);
        else
            continue;
        if (echo) {
            moe_buf_puts(echo, separator);
            moe_json_write(echo, tool.value);
            separator = ",";
        }
    }
}

static void choose(const moe_field *tool, moe_toolset *tools,
                   int (*how)(moe_toolset *, moe_str, moe_str, moe_error *))
{
    const moe_field name = moe_required(moe_member(tool, "name"));
    const moe_str own_name = moe_read_text(name);
    const moe_str space = moe_read_text(moe_member(tool, "namespace"));
    moe_error cause;
    if (!moe_field_failed(name) && how(tools, space, own_name, &cause))
        moe_refuse_because(name, &cause);
}

static void read_allowed(const moe_field *choice, moe_toolset *tools)
{
    tools->choice = moe_read_tool_mode(moe_member(choice, "mode"));
    const moe_field list = moe_required(moe_member(choice, "tools"));
    const size_t count = moe_read_array(list, MOE_MAX_TOOLS);
    for (size_t i = 0; i < count && !moe_field_failed(list); i++) {
        const moe_field tool = moe_required(moe_element(&list, i));
        if (moe_read_object(tool) && is_callable(&tool))
            choose(&tool, tools, moe_toolset_allow);
    }
    if (tools->restricted)
        return;
    if (tools->choice == MOE_CHOOSE_REQUIRED)
        moe_refuse(list, "must name a function or a custom tool");
    tools->choice = MOE_CHOOSE_NONE;
}

void moe_responses_read_choice(moe_field choice, moe_toolset *tools, moe_buf *echo)
{
    if (!json_is_object(choice.value))
        tools->choice = moe_read_tool_mode(choice);
    else if (is_callable(&choice))
        choose(&choice, tools, moe_toolset_force);
    else if (moe_has_type(&choice, "allowed_tools"))
        read_allowed(&choice, tools);
    else
        moe_refuse(moe_member(&choice, "type"),
                   "must be function, custom or allowed_tools: this server runs no hosted tools");

    if (choice.value)
        moe_json_write(echo, choice.value);
    else
        moe_buf_puts(echo, "\"auto\"");
}
