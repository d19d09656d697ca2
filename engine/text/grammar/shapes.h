/*
 * What schemas compile to. A node is the set of values that one place accepts: a union of shapes,
 * each of one JSON type. Objects and arrays point to further nodes, in cycles if they recur.
 */
#ifndef MOE_TEXT_GRAMMAR_SHAPES_H
#define MOE_TEXT_GRAMMAR_SHAPES_H

#include "engine/text/grammar.h"
#include "engine/text/grammar/number.h"

#define MOE_GRAMMAR_DEPTH 64 /* of open objects and arrays */
#define MOE_MAX_PROPERTIES 4096
#define MOE_MAX_SHAPES 4096 /* of a node, and of all that a level's candidates wait for */
#define MOE_UNBOUNDED UINT32_MAX
#define MOE_NO_WORD UINT32_MAX
#define MOE_PARAMETER_END "</parameter>"

/* A name or a string that some schema spells out. A grammar holds each once. */
typedef struct moe_word {
    uint32_t rank; /* in the grammar's dictionary */
    uint32_t length;
    bool is_label; /* it can stand between `=` and `>` in an XML tag */
    uint32_t codes[];
} moe_word;

typedef struct moe_node moe_node;

/* A property, or with the word alone a member of an enum. */
typedef struct moe_entry {
    const moe_word *word;
    moe_node *node;
    bool required;
} moe_entry;

typedef enum {
    MOE_SHAPE_NULL,
    MOE_SHAPE_TRUE,
    MOE_SHAPE_FALSE,
    MOE_SHAPE_NUMBER,
    MOE_SHAPE_STRING,
    MOE_SHAPE_ARRAY,
    MOE_SHAPE_OBJECT,
    MOE_SHAPE_WORDS, /* one of the strings in `entries` */
} moe_shape_kind;

typedef struct moe_shape {
    moe_shape_kind kind;
    uint32_t least, most; /* characters, items or members */
    uint32_t count;       /* of `entries` */
    uint32_t required;    /* of those */
    moe_entry *entries;   /* sorted by word; an array's are its first items, in order */
    moe_node *rest;       /* for further items, and for other keys */
    moe_range range;

    /* An object of a tool takes no other keys if it lists some and nothing invites more. */
    bool lists_keys, invites_keys;

    uint32_t height; /* the least nesting of a value; MOE_UNBOUNDED if there is none */
} moe_shape;

typedef struct moe_shapes {
    moe_shape **items;
    size_t count;
} moe_shapes;

struct moe_node {
    moe_shapes shapes;
    uint32_t height; /* of its lowest shape */
    unsigned types;  /* MOE_JSON_ bits */
};

struct moe_grammar {
    moe_node *root; /* of a grammar for a value */
    moe_node *any, *any_object;

    moe_node **tools; /* the arguments of each */
    size_t tool_count;
    moe_shape *names[2][2]; /* [XML][free names]: an object whose keys are the tools */

    moe_word **words; /* in the order of their code points */
    uint32_t word_count;
    size_t level_bytes; /* the most that the candidates of one open object or array take */
    struct moe_block *blocks;
};

static inline unsigned moe_shape_type(const moe_shape *shape)
{
    static const uint8_t types[] = {MOE_JSON_NULL,   MOE_JSON_BOOLEAN, MOE_JSON_BOOLEAN,
                                    MOE_JSON_NUMBER, MOE_JSON_STRING,  MOE_JSON_ARRAY,
                                    MOE_JSON_OBJECT, MOE_JSON_STRING};
    return types[shape->kind];
}

static inline moe_node *moe_item_node(const moe_shape *array, uint32_t index)
{
    return index < array->count ? array->entries[index].node : array->rest;
}

/* The index of the first entry whose word has at least this rank. */
static inline uint32_t moe_entry_from(const moe_shape *shape, uint32_t rank)
{
    uint32_t low = 0, high = shape->count;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        if (shape->entries[middle].word->rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline const moe_entry *moe_entry_of(const moe_shape *shape, uint32_t rank)
{
    const uint32_t at = moe_entry_from(shape, rank);
    return at < shape->count && shape->entries[at].word->rank == rank ? &shape->entries[at] : NULL;
}

/* One way to read an open object or array: a shape that its text has fitted so far. */
typedef struct moe_candidate {
    const moe_shape *shape;
    const moe_node *node; /* of the value being written */
    uint32_t missing;     /* required keys */
    uint32_t size;        /* in bytes */
    uint64_t seen[];      /* a bit for each entry of an object */
} moe_candidate;

static inline uint32_t moe_candidate_size(const moe_shape *shape)
{
    const uint32_t words = shape->kind == MOE_SHAPE_OBJECT ? (shape->count + 63) / 64 : 0;
    return sizeof(moe_candidate) + words * sizeof(uint64_t);
}

#endif
