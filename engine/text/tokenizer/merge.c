/*
 * A long word is merged a window at a time, so that memory stays small and a limit can stop it.
 * That is exact, because a row of tokens is the encoding of its bytes if and only if each two
 * neighbours are the encoding of theirs. So only the seam between windows needs checking; where
 * it fails, the window grows to both sides.
 */
#include "engine/text/tokenizer/merge.h"

#include <stdlib.h>

#define WINDOW 1024
#define OVERLAP 2 /* tokens at the end of a window that the next one does again */

typedef struct symbol {
    int32_t id;
    uint32_t previous, next; /* positions of the neighbours */
} symbol;

/*
 * The symbols of a window, and a tournament over their merges: leaf `count + i` holds the rank of
 * the merge of symbol i with the next, above i. Node n is the lesser of nodes 2n and 2n + 1.
 */
typedef struct window {
    const moe_bpe_tables *tables;
    symbol *symbols;
    uint64_t *tree;
    uint32_t count;
} window;

bool moe_tokens_push(moe_tokens *tokens, int32_t id)
{
    if (tokens->count == tokens->capacity) {
        const size_t capacity = tokens->capacity * 2 + 64;
        int32_t *ids = reallocarray(tokens->ids, capacity, sizeof(*ids));
        if (!ids)
            return false;
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return true;
}

static uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t leaf_for(const window *w, uint32_t at)
{
    const symbol *s = &w->symbols[at];
    const uint64_t rank =
        s->next < w->count ? moe_bpe_rank(w->tables, s->id, w->symbols[s->next].id) : MOE_NO_MERGE;
    return rank << 32 | at;
}

static void set_leaf(const window *w, uint32_t at, uint64_t value)
{
    size_t node = (size_t)w->count + at;
    for (; node > 1 && w->tree[node] != value; node /= 2) {
        w->tree[node] = value;
        value = lesser(value, w->tree[node ^ 1]);
    }
    w->tree[node] = value;
}

static void apply_merges(const window *w)
{
    for (uint32_t at = 0; at < w->count; at++)
        w->tree[(size_t)w->count + at] = leaf_for(w, at);
    for (size_t node = w->count - 1; node > 0; node--)
        w->tree[node] = lesser(w->tree[2 * node], w->tree[2 * node + 1]);

    while (w->tree[1] >> 32 != MOE_NO_MERGE) {
        const uint32_t at = (uint32_t)w->tree[1];
        symbol *s = &w->symbols[at];
        s->id = w->tables->merged[w->tree[1] >> 32];
        set_leaf(w, s->next, UINT64_MAX);
        s->next = w->symbols[s->next].next;
        if (s->next < w->count)
            w->symbols[s->next].previous = at;
        if (at)
            set_leaf(w, s->previous, leaf_for(w, s->previous));
        set_leaf(w, at, leaf_for(w, at));
    }
}

static bool merge_window(moe_merger *merger, moe_str bytes, moe_tokens *out)
{
    if (!bytes.size)
        return true;
    if (bytes.size >= UINT32_MAX ||
        !moe_buf_reserve(&merger->symbols, bytes.size * sizeof(symbol)) ||
        !moe_buf_reserve(&merger->tree, 2 * bytes.size * sizeof(uint64_t)))
        return false;

    const window w = {merger->tables, (symbol *)(void *)merger->symbols.data,
                      (uint64_t *)(void *)merger->tree.data, (uint32_t)bytes.size};
    for (uint32_t at = 0; at < w.count; at++)
        w.symbols[at] = (symbol){w.tables->byte_ids[(uint8_t)bytes.data[at]], at - 1, at + 1};
    apply_merges(&w);

    for (uint32_t at = 0; at < w.count; at = w.symbols[at].next) {
        if (!moe_tokens_push(out, w.symbols[at].id))
            return false;
    }
    return true;
}

static size_t size_of(const moe_merger *merger, int32_t id)
{
    return moe_bpe_bytes(merger->tables, id).size;
}

/* Whether tokens `seam - 1` and `seam`, which meet at `text`, are their own encoding. */
static bool check_seam(moe_merger *merger, const char *text, moe_tokens *out, size_t seam,
                       bool *holds)
{
    const size_t count = out->count;
    const size_t left = size_of(merger, out->ids[seam - 1]);
    if (!merge_window(merger, (moe_str){text - left, left + size_of(merger, out->ids[seam])}, out))
        return false;
    *holds = out->ids[count] == out->ids[seam - 1];
    out->count = count;
    return true;
}

/* Extends the encoding of the word's first `*done` bytes, which starts at token `first`. */
static bool merge_further(moe_merger *merger, moe_str word, size_t *done, moe_tokens *out,
                          size_t first)
{
    size_t start = *done, end = *done;
    bool holds = false;
    for (size_t overlap = OVERLAP; !holds; overlap *= 2) {
        for (size_t i = 0; i < overlap && out->count > first; i++)
            start -= size_of(merger, out->ids[--out->count]);
        end = lesser(word.size, end + WINDOW + (*done - start));

        const size_t seam = out->count;
        holds = seam == first;
        if (!merge_window(merger, (moe_str){word.data + start, end - start}, out) ||
            (!holds && !check_seam(merger, word.data + start, out, seam, &holds)))
            return false;
        if (!holds)
            out->count = seam;
    }
    *done = end;
    return true;
}

/* As in the `tokenizers` library, a byte that has no token is left out before merging. */
static bool keep_known_bytes(moe_merger *merger, moe_str *word)
{
    moe_buf *known = &merger->known_bytes;
    if (!moe_buf_reserve(known, word->size))
        return false;
    size_t size = 0;
    for (size_t i = 0; i < word->size; i++) {
        known->data[size] = word->data[i];
        size += merger->tables->byte_ids[(uint8_t)word->data[i]] >= 0;
    }
    *word = (moe_str){known->data, size};
    return true;
}

bool moe_merge_word(moe_merger *merger, moe_str word, size_t limit, moe_tokens *out)
{
    if (merger->tables->lacks_bytes && !keep_known_bytes(merger, &word))
        return false;
    const size_t first = out->count;
    for (size_t done = 0; done < word.size;) {
        /* The last tokens may still merge with what follows, so the count can fall a little. */
        if (out->count > WINDOW && out->count - WINDOW > limit)
            break;
        if (!merge_further(merger, word, &done, out, first))
            return false;
    }
    return true;
}

void moe_merger_free(moe_merger *merger)
{
    moe_buf_free(&merger->symbols);
    moe_buf_free(&merger->tree);
    moe_buf_free(&merger->known_bytes);
}
