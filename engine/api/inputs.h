/* Prompts as every dialect needs them: rendered, tokenized, and checked against the context. */
#ifndef MOE_API_INPUTS_H
#define MOE_API_INPUTS_H

#include "engine/api/dialect.h"

/* In all of these, errors go to `blame`, and nothing is done once it has one. */

/* The most tokens that any one text is counted to. */
size_t moe_counting_limit(const moe_service *service);

/* How far a prompt of so many bytes is counted. */
size_t moe_prompt_limit(const moe_service *service, size_t bytes);

/* Gives the exchange `count` empty inputs. */
bool moe_make_inputs(moe_exchange *exchange, size_t count, moe_field blame);

/* Applies the model's defaults to the conversation first. */
bool moe_render(const moe_service *service, moe_conversation *conversation, moe_prompt *prompt,
                moe_field blame);

/* Makes a conversation the exchange's one input. */
void moe_input_conversation(moe_exchange *exchange, moe_conversation *conversation,
                            moe_field blame);

/* The tokens of that input, even if they overflow the context. */
size_t moe_count_conversation(const moe_service *service, moe_conversation *conversation,
                              moe_field blame);

/* Stops once past `limit` tokens. */
void moe_tokenize_plain(const moe_service *service, moe_str text, unsigned match, bool add_bos,
                        size_t limit, moe_tokens *tokens, moe_field blame);

/* Reads an array of token ids. */
void moe_read_token_ids(const moe_service *service, moe_field array, moe_tokens *tokens);

/* Appends the text of the tokens, control tokens too, as valid UTF-8. */
void moe_detokenize(const moe_service *service, const moe_tokens *tokens, moe_buf *out);

/* Refuses an empty prompt, and one that leaves no room for a reply. */
void moe_check_prompt_size(const moe_service *service, size_t count, moe_field blame);

#endif
