#include "engine/chat/toolset.h"

#include <stdlib.h>

#define MAX_QUOTED 128 /* of a name, in an error */

/* MCP's namespaces may already end in the two underscores that models know from such names. */
void moe_tool_join_name(moe_buf *out, moe_str space, moe_str name)
{
    moe_buf_add(out, space.data, space.size);
    if (space.size && !moe_str_ends(space, "__"))
        moe_buf_puts(out, "__");
    moe_buf_add(out, name.data, name.size);
}

json_t *moe_custom_arguments(moe_str input)
{
    return json_pack("{so}", MOE_CUSTOM_PARAMETER, moe_json_text(input));
}

static json_t *new_custom_schema(const moe_tool_spec *spec)
{
    moe_buf about = {0};
    moe_buf_puts(&about, "The tool's whole input, as raw text.");
    if (spec->grammar.size) {
        moe_buf_puts(&about, " It must match this ");
        moe_buf_add(&about, spec->syntax.data, spec->syntax.size);
        moe_buf_puts(&about, spec->syntax.size ? " grammar:\n" : "grammar:\n");
        moe_buf_add(&about, spec->grammar.data, spec->grammar.size);
    }
    json_t *text = about.failed ? NULL : moe_json_text(moe_buf_str(&about));
    moe_buf_free(&about);
    return json_pack("{ss s{s{ss so}} s[s]}", "type", "object", "properties", MOE_CUSTOM_PARAMETER,
                     "type", "string", "description", text, "required", MOE_CUSTOM_PARAMETER);
}

static json_t *new_shown(const moe_tool *tool, const moe_tool_spec *spec)
{
    if (spec->shown)
        return json_incref((json_t *)spec->shown);
    json_t *function = json_pack("{so}", "name", moe_json_text(tool->name));
    if ((spec->description.data &&
         json_object_set_new(function, "description", moe_json_text(spec->description))) ||
        (tool->parameters && json_object_set(function, "parameters", tool->parameters))) {
        json_decref(function);
        return NULL;
    }
    return json_pack("{ss so}", "type", "function", "function", function);
}

static bool make_room(moe_toolset *tools)
{
    if (!tools->indices)
        tools->indices = json_object();
    if (tools->items && tools->count < tools->capacity)
        return true;
    const size_t capacity = tools->capacity * 2 + 16;
    moe_tool *items = realloc(tools->items, capacity * sizeof(*items));
    if (items) {
        tools->items = items;
        tools->capacity = capacity;
    }
    return items;
}

/* The toolset takes `name`, and the tool's other two names point into it. */
static bool append(moe_toolset *tools, const moe_tool_spec *spec, moe_str name)
{
    moe_tool *tool = &tools->items[tools->count++];
    *tool = (moe_tool){
        .name = name,
        .space = {name.data, spec->space.size},
        .own_name = {name.data + name.size - spec->name.size, spec->name.size},
        .parameters =
            spec->custom ? new_custom_schema(spec) : json_incref((json_t *)spec->parameters),
        .custom = spec->custom,
        .allowed = true,
    };
    if ((spec->custom && !tool->parameters) ||
        json_object_setn_new_nocheck(tools->indices, name.data, name.size,
                                     json_integer((json_int_t)tools->count - 1)))
        return false;
    tools->open_names |= spec->deferred;
    if (spec->deferred)
        return true;
    if (!tools->shown)
        tools->shown = json_array();
    return !json_array_append_new(tools->shown, new_shown(tool, spec));
}

int moe_toolset_add(moe_toolset *tools, const moe_tool_spec *spec, moe_error *err)
{
    if (!spec->name.size)
        return moe_fail(err, MOE_E_INVALID, "a tool's name must not be empty");
    if (tools->count == MOE_MAX_TOOLS)
        return moe_fail(err, MOE_E_INVALID, "at most %d tools can be given", MOE_MAX_TOOLS);

    moe_buf joined = {0};
    moe_tool_join_name(&joined, spec->space, spec->name);
    const moe_str name = moe_buf_str(&joined);
    const bool ok = !joined.failed && make_room(tools);
    if (ok && !moe_toolset_find(tools, name))
        return append(tools, spec, name) ? 0 : moe_fail_memory(err);
    moe_buf_free(&joined);
    return ok ? 0 : moe_fail_memory(err);
}

void moe_toolset_free(moe_toolset *tools)
{
    for (size_t i = 0; i < tools->count; i++) {
        free((void *)tools->items[i].name.data);
        json_decref(tools->items[i].parameters);
    }
    free(tools->items);
    json_decref(tools->shown);
    json_decref(tools->indices);
    moe_grammar_free(tools->grammar);
    *tools = (moe_toolset){0};
}

const moe_tool *moe_toolset_find(const moe_toolset *tools, moe_str name)
{
    const json_t *index = name.size ? json_object_getn(tools->indices, name.data, name.size) : NULL;
    return index ? &tools->items[json_integer_value(index)] : NULL;
}

int moe_toolset_allow(moe_toolset *tools, moe_str space, moe_str name, moe_error *err)
{
    moe_buf joined = {0};
    moe_tool_join_name(&joined, space, name);
    const moe_tool *tool = moe_toolset_find(tools, moe_buf_str(&joined));
    int status = 0;
    if (joined.failed) {
        status = moe_fail_memory(err);
    } else if (!tool) {
        status = moe_fail(err, MOE_E_INVALID, "no tool in `tools` is named \"%.*s\"", MAX_QUOTED,
                          joined.size ? joined.data : "");
    } else {
        for (size_t i = 0; !tools->restricted && i < tools->count; i++)
            tools->items[i].allowed = false;
        tools->restricted = tools->items[tool - tools->items].allowed = true;
        tools->open_names = false;
    }
    moe_buf_free(&joined);
    return status;
}

int moe_toolset_force(moe_toolset *tools, moe_str space, moe_str name, moe_error *err)
{
    tools->choice = MOE_CHOOSE_REQUIRED;
    tools->one_call = true;
    return moe_toolset_allow(tools, space, name, err);
}

bool moe_toolset_callable(const moe_toolset *tools)
{
    return (tools->count || tools->open_names) && tools->choice != MOE_CHOOSE_NONE &&
           tools->form != MOE_CALLS_UNKNOWN;
}

moe_grammar *moe_toolset_compile(const moe_toolset *tools, bool only_allowed, moe_error *err)
{
    moe_grammar_tool *list = calloc(tools->count + 1, sizeof(*list));
    if (!list) {
        moe_fail_memory(err);
        return NULL;
    }
    size_t count = 0;
    for (size_t i = 0; i < tools->count; i++) {
        if (tools->items[i].allowed || !only_allowed)
            list[count++] = (moe_grammar_tool){tools->items[i].name, tools->items[i].parameters};
    }
    moe_grammar *grammar = moe_grammar_for_tools(list, count, err);
    free(list);
    return grammar;
}

int moe_toolset_prepare(moe_toolset *tools, moe_call_form form, moe_error *err)
{
    tools->form = form;
    if (!moe_toolset_callable(tools)) {
        if (tools->choice != MOE_CHOOSE_REQUIRED)
            return 0;
        return moe_fail_field(err, "tool_choice", "a call is required, but %s",
                              tools->count ? "this model's chat template has no known form for one"
                                           : "`tools` has none that can be called");
    }
    tools->grammar = moe_toolset_compile(tools, false, err);
    return tools->grammar ? 0 : -1;
}

static int index_of(const moe_toolset *tools, const moe_tool *tool)
{
    return tool ? (int)(tool - tools->items) : -1;
}

unsigned moe_toolset_types(const moe_toolset *tools, const moe_tool *tool, moe_str key)
{
    return moe_parameter_types(tools->grammar, index_of(tools, tool), key);
}

bool moe_toolset_takes(const moe_toolset *tools, const moe_tool *tool, moe_str key, moe_str json)
{
    return moe_parameter_fits_json(tools->grammar, index_of(tools, tool), key, json);
}

bool moe_toolset_accepts(const moe_toolset *tools, moe_str name, moe_str arguments)
{
    const moe_tool *tool = moe_toolset_find(tools, name);
    if (!tool || !tool->allowed)
        return !tool && tools->open_names;

    moe_buf call = {0};
    moe_buf_puts(&call, "{\"name\": ");
    moe_json_write_string(&call, name.data, name.size);
    moe_buf_puts(&call, ", \"arguments\": ");
    moe_buf_add(&call, arguments.data, arguments.size);
    moe_buf_putc(&call, '}');

    moe_error err;
    moe_match *match =
        moe_match_new(tools->grammar, &(moe_match_rules){.form = MOE_FORM_JSON_CALL}, &err);
    const bool fits = match && !call.failed &&
                      moe_match_feed(match, moe_buf_str(&call)) == call.size &&
                      moe_match_complete(match);
    moe_match_free(match);
    moe_buf_free(&call);
    return fits;
}
