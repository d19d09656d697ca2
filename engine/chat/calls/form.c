#include "engine/chat/calls/form.h"

#include "engine/chat/markup.h"

static moe_call_form form_in(moe_str text)
{
    if (moe_str_holds(text, "<function="))
        return MOE_CALLS_XML;
    return moe_str_holds(text, MOE_CALL_OPEN) ? MOE_CALLS_JSON : MOE_CALLS_UNKNOWN;
}

moe_call_form moe_find_call_form(const moe_rendered *prompt, moe_str source)
{
    moe_call_form form = MOE_CALLS_UNKNOWN;
    for (size_t i = 0, start = 0; i < prompt->span_count; start = prompt->spans[i++].end) {
        if (prompt->spans[i].origin != MOE_FROM_TEMPLATE)
            continue;
        const moe_call_form found =
            form_in((moe_str){prompt->text.data + start, prompt->spans[i].end - start});
        if (found == MOE_CALLS_XML)
            return found;
        if (found == MOE_CALLS_JSON)
            form = found;
    }
    return form == MOE_CALLS_UNKNOWN ? form_in(source) : form;
}
