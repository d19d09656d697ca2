#include "engine/tower_source.h"

#include <stdio.h>

#include "engine/api/album.h"
#include "engine/base/numbers.h"
#include "engine/files/mapping.h"

static int check_model(const moe_checkpoint *checkpoint, const moe_weights *weights,
                       const moe_tokenizer *tokenizer, moe_error *err)
{
    static const char *const tokens[] = {MOE_IMAGE_START, MOE_IMAGE_PAD, MOE_IMAGE_END};
    if (!weights->sections[1])
        return moe_fail(err, MOE_E_INVALID, "this %s model has no positions for images (M-RoPE)",
                        weights->shape.architecture);
    for (int i = 0; i < MOE_COUNT(tokens); i++) {
        const int32_t id = moe_token_find_added(tokenizer, tokens[i]);
        if (id < 0 || moe_checkpoint_vocab(checkpoint)->kinds[id] != MOE_TOKEN_CONTROL)
            return moe_fail(err, MOE_E_INVALID, "its tokenizer lacks the special token %s",
                            tokens[i]);
    }
    return 0;
}

int moe_tower_open(moe_tower_source *source, const moe_checkpoint *checkpoint,
                   const moe_weights *weights, const moe_tokenizer *tokenizer,
                   const moe_vision_settings *settings, moe_error *err)
{
    const bool named = settings->path[0];
    if (settings->off || (!named && !moe_checkpoint_has_tower(checkpoint)))
        return 0;
    moe_error why;
    if (check_model(checkpoint, weights, tokenizer, &why) < 0)
        moe_fail_in_file(&why, moe_checkpoint_path(checkpoint));
    else if (!named || (source->file = moe_checkpoint_open_tower(settings->path, &why)))
        source->tower = moe_tower_bind(named ? source->file : checkpoint, weights, &why);
    if (source->tower)
        return 0;
    moe_tower_close(source);
    snprintf(source->fault, sizeof(source->fault), "%s", why.message);
    if (!named)
        return 0;
    *err = why;
    return moe_fail_within(err, "mmproj");
}

void moe_tower_close(moe_tower_source *source)
{
    moe_tower_free(source->tower);
    moe_checkpoint_close(source->file);
    source->tower = NULL;
    source->file = NULL;
}
