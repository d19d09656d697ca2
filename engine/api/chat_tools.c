#include "engine/api/chat_tools.h"

#include "engine/api/options.h"

static void read_custom_format(moe_field format, moe_tool_spec *spec)
{
    if (!moe_read_object(format))
        return;
    const moe_field grammar = moe_member(&format, "grammar");
    moe_read_object(grammar);
    spec->syntax = moe_read_text(moe_member(&grammar, "syntax"));
    spec->grammar = moe_read_text(moe_member(&grammar, "definition"));
}

/* Hosted kinds, such as web_search, are another server's business and are left out. */
static void read_tool(moe_field tool, moe_toolset *tools)
{
    if (!moe_read_object(moe_required(tool)))
        return;
    const moe_field type = moe_member(&tool, "type");
    const moe_str kind = moe_read_text(type);
    moe_tool_spec spec = {.custom = moe_str_is(kind, "custom")};
    const moe_field about = moe_member(&tool, spec.custom ? "custom" : "function");
    if (type.value && !spec.custom && !moe_str_is(kind, "function")) {
        if (about.value)
            moe_refuse(type, "must be \"function\" in a tool that has a function");
        return;
    }

    moe_read_object(moe_required(about));
    const moe_field name = moe_required(moe_member(&about, "name"));
    const moe_field parameters = moe_member(&about, "parameters");
    spec.name = moe_read_text(name);
    spec.description = moe_read_text(moe_member(&about, "description"));
    if (spec.custom) {
        read_custom_format(moe_member(&about, "format"), &spec);
    } else {
        spec.parameters = moe_read_object(parameters) ? parameters.value : NULL;
        spec.shown = tool.value;
    }
    moe_error cause;
    if (!moe_field_failed(tool) && moe_toolset_add(tools, &spec, &cause))
        moe_refuse_because(name, &cause);
}

typedef int tool_picker(moe_toolset *tools, moe_str space, moe_str name, moe_error *err);

/* Some clients put the name beside the type, as the Responses API does. */
static void pick_tool(moe_field field, moe_toolset *tools, tool_picker *pick)
{
    moe_read_object(moe_required(field));
    const moe_field about = moe_either_member(&field, "function", "custom");
    const bool flat = !moe_read_object(about) && moe_member(&field, "name").value;
    if (!flat)
        moe_required(about);
    const moe_field name = moe_required(moe_member(flat ? &field : &about, "name"));
    const moe_str text = moe_read_text(name);
    moe_error cause;
    if (!moe_field_failed(field) && pick(tools, (moe_str){0}, text, &cause))
        moe_refuse_because(name, &cause);
}

static moe_tool_choice read_mode(moe_field field)
{
    return moe_str_is(moe_read_text(field), "any") ? MOE_CHOOSE_REQUIRED
                                                   : moe_read_tool_mode(field);
}

static void read_allowed_tools(const moe_field *choice, moe_toolset *tools)
{
    const moe_field nested = moe_member(choice, "allowed_tools");
    const moe_field *allowed = moe_read_object(nested) ? &nested : choice;
    const moe_field list = moe_required(moe_member(allowed, "tools"));
    const size_t count = moe_read_array(list, MOE_MAX_TOOLS);
    tools->choice = read_mode(moe_member(allowed, "mode"));
    for (size_t i = 0; i < count; i++)
        pick_tool(moe_element(&list, i), tools, moe_toolset_allow);
    if (!count && tools->choice == MOE_CHOOSE_REQUIRED)
        moe_refuse(list, "must not be empty if a call is required");
    if (!count)
        tools->choice = MOE_CHOOSE_NONE;
}

static void read_choice(moe_field field, moe_toolset *tools)
{
    if (!json_is_object(field.value)) {
        tools->choice = read_mode(field);
        return;
    }
    const moe_field type = moe_member(&field, "type");
    const moe_str kind = moe_read_text(type);
    if (moe_str_is(kind, "allowed_tools"))
        read_allowed_tools(&field, tools);
    else if (!type.value || moe_str_is(kind, "function") || moe_str_is(kind, "custom"))
        pick_tool(field, tools, moe_toolset_force);
    else
        moe_refuse(type, "must be \"function\", \"custom\" or \"allowed_tools\"");
}

void moe_read_chat_tools(const moe_field *body, moe_toolset *tools, moe_conversation *conversation)
{
    const moe_field list = moe_member(body, "tools");
    const size_t count = moe_read_array(list, MOE_MAX_TOOLS);
    for (size_t i = 0; i < count && !moe_field_failed(list); i++)
        read_tool(moe_element(&list, i), tools);
    tools->one_call = !moe_read_bool(moe_member(body, "parallel_tool_calls"), true);
    read_choice(moe_member(body, "tool_choice"), tools);
    moe_refuse_unsupported(body, "functions");
    conversation->tools = json_incref(tools->shown);
}
