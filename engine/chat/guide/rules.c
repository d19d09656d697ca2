/* Which grammar a request's calls follow. */
#include "engine/chat/guide.h"

int moe_guide_rules_prepare(moe_guide_rules *rules, moe_toolset *tools, moe_tool_grammar level,
                            moe_error *err)
{
    rules->tools = tools;
    const bool required = tools->choice == MOE_CHOOSE_REQUIRED;
    const bool chosen = required || tools->restricted;
    if (!moe_toolset_callable(tools) ||
        (level == MOE_TOOL_GRAMMAR_OFF && !chosen && !rules->answer))
        return 0;

    if (tools->restricted && !(rules->allowed = moe_toolset_compile(tools, true, err)))
        return -1;
    rules->calls = rules->allowed ? rules->allowed : tools->grammar;
    tools->syntax_guided = true;
    tools->values_guided = level == MOE_TOOL_GRAMMAR_ON;
    rules->call_rules = (moe_match_rules){
        .form = tools->form == MOE_CALLS_XML ? MOE_FORM_XML_CALL : MOE_FORM_JSON_CALL,
        .free_names = tools->open_names || (!tools->values_guided && !chosen),
        .free_values = !tools->values_guided,
    };
    rules->scratch = moe_match_new(rules->calls, &rules->call_rules, err);
    return rules->scratch ? 0 : -1;
}

void moe_guide_rules_free(moe_guide_rules *rules)
{
    moe_match_free(rules->scratch);
    moe_grammar_free(rules->allowed);
    moe_grammar_free(rules->answer);
}
