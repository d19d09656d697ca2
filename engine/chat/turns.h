/* A conversation in the form that Hugging Face gives to chat templates, fitted to one template. */
#ifndef MOE_CHAT_TURNS_H
#define MOE_CHAT_TURNS_H

#include "engine/chat/conversation.h"
#include "engine/chat/habits.h"
#include "engine/text/template.h"

/* The content of a question that only satisfies the template. */
#define MOE_PROP_TEXT "?"

typedef enum {
    MOE_TURN_PLAIN,
    MOE_TURN_ASSISTANT,
    MOE_TURN_DISGUISED, /* in a result's tags, so that the template sees no new question in it */
    MOE_TURN_PROP,      /* a question that nobody asked */
} moe_turn_kind;

/* What a turn was in the conversation. */
typedef struct moe_source {
    int message; /* the first that it has; for one that was made up, the next */
    bool is_system, is_question;
} moe_source;

typedef struct moe_turns {
    json_t *messages, *tools; /* the template's variables; `tools` may be NULL */
    moe_turn_kind *kinds;     /* one a message, and room for one more */
    moe_source *sources;      /* likewise; that one is the reply */
} moe_turns;

/* Free the result on failure too. */
int moe_turns_build(const moe_conversation *conversation, const moe_habits *habits,
                    moe_turns *turns, moe_error *err);
void moe_turns_free(moe_turns *turns);

/* Cuts disguises and the prop out of what the template made of the turns. */
int moe_turns_unmask(const moe_turns *turns, const moe_habits *habits, moe_rendered *rendered,
                     moe_error *err);

#endif
