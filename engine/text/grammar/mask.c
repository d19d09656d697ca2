/* The tokens that may come next. moe_match_allows() defines them; the rest is short cuts. */
#include <string.h>

#include "engine/text/grammar/lexicon.h"

/* Masks are made between steps. Past this, only single bytes are tried: they spell any text. */
#define MOST_WORK ((size_t)4 << 20)

bool moe_match_allows(moe_match *match, const moe_lexicon *lexicon, int32_t token)
{
    const moe_str text = moe_token_bytes(lexicon->tokenizer, token);
    moe_cursor cursor = match->cursor;
    bool fits = moe_bit_is_set(lexicon->tries[MOE_TOKENS_ALL].members, token);
    match->trial = true;
    for (size_t i = 0; fits && i < text.size; i++)
        fits = moe_step(match, &cursor, (uint8_t)text.data[i]);
    match->trial = false;
    return fits;
}

static const moe_cursor *try_branch(moe_match *match, const moe_branch *branch)
{
    if (branch->depth && match->work > MOST_WORK)
        return NULL;
    moe_cursor *cursor = &match->trials[branch->depth + 1];
    *cursor = cursor[-1];
    return moe_step(match, cursor, branch->byte) ? cursor : NULL;
}

/* Allows those that fit. */
static void try_tokens(moe_match *match, const moe_lexicon *lexicon, const moe_trie *trie,
                       uint32_t *mask)
{
    for (uint32_t at = 0; at < trie->count;) {
        const moe_branch *branch = &trie->branches[at];
        const bool fits = try_branch(match, branch);
        for (int32_t token = fits ? branch->token : -1; token >= 0; token = lexicon->twins[token])
            moe_bit_set(mask, token);
        at = fits ? at + 1 : branch->end;
    }
}

/* Bans the tokens that carry on the mark that has begun, and do not fit. */
static void follow_mark(moe_match *match, const moe_lexicon *lexicon, uint32_t *mask)
{
    const moe_trie *trie = &lexicon->tries[MOE_TOKENS_ALL];
    for (uint32_t at = 0; at < trie->count;) {
        const moe_branch *branch = &trie->branches[at];
        const moe_cursor *cursor = try_branch(match, branch);
        for (uint32_t i = at; !cursor && i < branch->end; i++)
            for (int32_t token = trie->branches[i].token; token >= 0; token = lexicon->twins[token])
                moe_bit_clear(mask, token);
        const bool is_text_again = cursor && cursor->stage == MOE_CALL_RAW && !cursor->raw.mark &&
                                   cursor->labels.count == match->cursor.labels.count;
        at = !cursor || is_text_again ? branch->end : at + 1;
    }
}

/* Text that the next token may fill with anything, as far as there is room. */
typedef struct freedom {
    uint32_t room;
    bool raw;
    bool rivalled;    /* a token too long for the room may fit as a word or as JSON */
    unsigned classes; /* a bit for each of those that have to be tried all the same */
} freedom;

static void remove_tokens(uint32_t *mask, const uint32_t *tokens, size_t words)
{
    for (size_t i = 0; i < words; i++)
        mask[i] &= ~tokens[i];
}

/* With no room for free text, the walk soon leaves nearly all branches. */
static void allow_rivals(moe_match *match, const moe_lexicon *lexicon, bool raw, uint32_t *mask)
{
    moe_cursor *start = &match->trials[0];
    (raw ? &start->raw.text : &start->json.text)->room = 0;
    try_tokens(match, lexicon, &lexicon->tries[MOE_TOKENS_ALL], mask);
    *start = match->cursor;
}

static void allow_text(moe_match *match, const moe_lexicon *lexicon, const freedom *text,
                       uint32_t *mask)
{
    memcpy(mask, text->room <= MOE_SHORT_LENGTH ? lexicon->short_text[text->room] : lexicon->text,
           lexicon->words * sizeof(*mask));
    if (text->rivalled)
        allow_rivals(match, lexicon, text->raw, mask);
    if (!text->raw)
        remove_tokens(mask, lexicon->controls, lexicon->words);
    for (int i = 0; i < MOE_TOKEN_CLASSES; i++)
        if (text->classes >> i & 1)
            remove_tokens(mask, lexicon->tries[i].members, lexicon->words);
}

static bool find_room(const moe_spelling *text, bool may_be_json, freedom *out)
{
    if (text->phase || text->room <= text->length)
        return false;
    out->room = text->room - text->length;
    if (out->room <= MOE_SHORT_LENGTH)
        out->rivalled = may_be_json || text->words.first < text->words.last;
    else if (out->room < MOE_LONGEST_TOKEN)
        out->classes |= 1U << MOE_TOKENS_LONG;
    return true;
}

static bool find_freedom(const moe_match *match, freedom *out)
{
    const moe_cursor *cursor = &match->cursor;
    const moe_raw_reading *raw = &cursor->raw;
    *out = (freedom){.classes = 1U << MOE_TOKENS_QUOTE};
    if (cursor->stage == MOE_CALL_NAME || cursor->stage == MOE_CALL_KEY) {
        if (match->rules.form == MOE_FORM_XML_CALL)
            out->classes = 1U << MOE_TOKENS_BRACKET;
        return find_room(&raw->text, false, out);
    }
    if (cursor->stage == MOE_CALL_RAW && raw->alive) {
        const bool tight = raw->text.room - raw->text.length <= MOE_SHORT_LENGTH;
        *out = (freedom){.raw = true, .classes = 1U << (tight ? MOE_TOKENS_MARK : MOE_TOKENS_TAG)};
        if (raw->least && raw->text.length <= raw->least)
            out->classes |= 1U << MOE_TOKENS_END_TAG;
        return !moe_raw_is_steered(match, cursor) &&
               find_room(&raw->text, cursor->json.stage != MOE_JSON_DEAD, out);
    }
    if (cursor->stage == MOE_CALL_RAW)
        out->classes |= 1U << (raw->mark ? MOE_TOKENS_MARK : MOE_TOKENS_TAG);
    return (cursor->json.stage == MOE_JSON_IN_STRING || cursor->json.stage == MOE_JSON_IN_KEY) &&
           find_room(&cursor->json.text, false, out);
}

void moe_match_mask(moe_match *match, const moe_lexicon *lexicon, uint32_t *mask)
{
    freedom text;
    match->trials[0] = match->cursor;
    match->work = 0;
    match->trial = true;
    if (find_freedom(match, &text)) {
        allow_text(match, lexicon, &text, mask);
        if (text.raw && text.room > MOE_SHORT_LENGTH && match->cursor.raw.mark)
            follow_mark(match, lexicon, mask);
    } else {
        memset(mask, 0, lexicon->words * sizeof(*mask));
        text.classes = 1U << MOE_TOKENS_ALL;
    }
    for (int i = 0; i < MOE_TOKEN_CLASSES; i++)
        if (text.classes >> i & 1)
            try_tokens(match, lexicon, &lexicon->tries[i], mask);
    match->trial = false;
}
