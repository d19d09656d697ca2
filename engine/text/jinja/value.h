/*
 * Python's values, as far as templates can reach them.
 *
 * A string or a list is a view into an object, so a slice copies nothing. A view that ends where
 * its object's used part ends may grow in place, which no other view can see. That makes
 * `ns.text = ns.text + piece` linear, and lets any string or list serve as its own builder.
 */
#ifndef MOE_TEXT_JINJA_VALUE_H
#define MOE_TEXT_JINJA_VALUE_H

#include "engine/text/jinja/context.h"
#include "engine/text/template.h"

typedef enum {
    JJ_MISSING,   /* an argument that was not given; templates never hold one */
    JJ_UNDEFINED, /* `text` is the name that was looked for, in a value of kind `holder` */
    JJ_NONE,
    JJ_BOOL,
    JJ_INT,
    JJ_BIG, /* an integer past 64 bits, as `text` */
    JJ_FLOAT,
    JJ_STRING,
    JJ_LIST, /* from here to JJ_ITEMS: `size` values at `items` */
    JJ_TUPLE,
    JJ_RANGE, /* start, stop and step lie just before the items */
    JJ_KEYS,
    JJ_VALUES,
    JJ_ITEMS,
    JJ_DICT,      /* `size` pairs of key and value at `items` */
    JJ_GENERATOR, /* its one cell is the list of what it has yet to yield */
    JJ_NAMESPACE, /* its one cell is a dict */
    JJ_CYCLER,    /* its cells are a tuple and a position */
    JJ_LOOP,      /* `node` is the for statement */
    JJ_MACRO,     /* `node` is the definition, `object` the frame around it */
    JJ_FUNCTION,  /* `builtin`; a method's one cell is its receiver */
} jj_kind;

struct jj_value {
    uint8_t kind;
    uint8_t holder;
    bool ascii : 1;  /* a string known to have one byte to a character */
    bool markup : 1; /* a string that went through |safe or |escape */
    bool group : 1;  /* a tuple from |groupby */
    int origin;      /* of its printed form; a string with an object has its origins there */
    jj_object *object;
    union {
        int64_t integer;
        double real;
        const char *text;
        jj_value *items;
        const struct jj_node *node;
        const struct jj_builtin *builtin;
    };
    size_t size;
};

static inline jj_value *jj_cells(jj_object *object)
{
    return (jj_value *)(void *)object->data;
}

static inline jj_value jj_make(jj_kind kind)
{
    return (jj_value){.kind = (uint8_t)kind, .origin = MOE_FROM_TEMPLATE};
}

static inline jj_value jj_bool(bool truth)
{
    return (jj_value){.kind = JJ_BOOL, .origin = MOE_FROM_TEMPLATE, .integer = truth};
}

static inline jj_value jj_int(int64_t integer)
{
    return (jj_value){.kind = JJ_INT, .origin = MOE_FROM_TEMPLATE, .integer = integer};
}

static inline jj_value jj_float(double real)
{
    return (jj_value){.kind = JJ_FLOAT, .origin = MOE_FROM_TEMPLATE, .real = real};
}

static inline bool jj_is_integer(jj_value value)
{
    return value.kind == JJ_BOOL || value.kind == JJ_INT;
}

static inline bool jj_is_number(jj_value value)
{
    return value.kind >= JJ_BOOL && value.kind <= JJ_FLOAT;
}

static inline bool jj_has_items(jj_value value)
{
    return value.kind >= JJ_LIST && value.kind <= JJ_ITEMS;
}

static inline bool jj_is_indexable(jj_value value)
{
    return value.kind >= JJ_STRING && value.kind <= JJ_RANGE;
}

/* False for an argument left out or given as none. */
static inline bool jj_given(jj_value value)
{
    return value.kind != JJ_MISSING && value.kind != JJ_NONE;
}

static inline jj_value jj_or(jj_value argument, jj_value fallback)
{
    return argument.kind == JJ_MISSING ? fallback : argument;
}

/* value.c */

/* A value whose object has `count` cells, the first of them `first`. */
jj_value jj_box(jj_context *ctx, jj_kind kind, size_t count, jj_value first);

/* `holder` is JJ_MISSING for a variable. */
jj_value jj_undefined(jj_kind holder, jj_value name);

const char *jj_type_name(jj_value value);
bool jj_truth(jj_value value);
size_t jj_length(jj_context *ctx, jj_value value);

/* These fail for a value that is undefined, or not of the kind asked for. */
void jj_need_defined(jj_context *ctx, jj_value value);
jj_value jj_need_string(jj_context *ctx, jj_value value);
int64_t jj_need_integer(jj_context *ctx, jj_value value);
double jj_need_real(jj_context *ctx, jj_value value);
_Noreturn void jj_fail_type(jj_context *ctx, const char *expected, jj_value found);
_Noreturn void jj_fail_overflow(jj_context *ctx);

/* `result` as something computed from `source`, so that a user's number stays the user's. */
jj_value jj_derived(jj_value result, jj_value source);

/* number.c */

int64_t jj_truncate_real(jj_context *ctx, double real);

/* A string that is no number gives false. */
bool jj_parse_integer(jj_context *ctx, jj_value text, int64_t base, jj_value *result);
bool jj_parse_real(jj_context *ctx, jj_value text, double *result);

/* list.c */

jj_value jj_list(jj_context *ctx, jj_kind kind, size_t capacity);
void jj_push(jj_context *ctx, jj_value *list, jj_value item);
void jj_extend(jj_context *ctx, jj_value *list, jj_value more);
jj_value jj_pair(jj_context *ctx, jj_value first, jj_value second);
jj_value jj_sublist(jj_value list, size_t start, size_t end);
jj_value jj_reversed(jj_context *ctx, jj_value list);
jj_value jj_generator(jj_context *ctx, jj_value list);

/* Python's list(): what a for loop would visit. It uses up a generator. */
jj_value jj_iterate(jj_context *ctx, jj_value iterable);

/* A new list of `items` in the order of `keys`. Equal ones keep their order. */
jj_value jj_sorted(jj_context *ctx, jj_value items, jj_value keys, bool reverse);

/* dict.c */

jj_value jj_dict(jj_context *ctx, size_t capacity);

/* Only for a dict that no template can see yet, or a namespace's own. */
void jj_dict_set(jj_context *ctx, jj_value *dict, jj_value key, jj_value value);

/* JJ_MISSING if absent. */
jj_value jj_dict_get(jj_context *ctx, jj_value dict, jj_value key);

/* `kind` is JJ_KEYS, JJ_VALUES or JJ_ITEMS. */
jj_value jj_dict_view(jj_context *ctx, jj_value dict, jj_kind kind);

/* compare.c */

typedef enum {
    JJ_EQ,
    JJ_NE,
    JJ_LT,
    JJ_LE,
    JJ_GT,
    JJ_GE,
    JJ_IN,
    JJ_NOT_IN,
} jj_relation;

bool jj_equal(jj_context *ctx, jj_value a, jj_value b);
bool jj_relate(jj_context *ctx, jj_relation relation, jj_value a, jj_value b);

/* arithmetic.c */

typedef enum {
    JJ_ADD,
    JJ_SUBTRACT,
    JJ_MULTIPLY,
    JJ_DIVIDE,
    JJ_FLOOR_DIVIDE,
    JJ_MODULO,
    JJ_POWER,
    JJ_CONCATENATE,
} jj_operator;

jj_value jj_operate(jj_context *ctx, jj_operator op, jj_value a, jj_value b);
jj_value jj_negate(jj_context *ctx, jj_value number);

/* import.c */

/* The result borrows the variable's strings. The step limit grows with its size. */
jj_value jj_import(jj_context *ctx, const moe_variable *variable);

#endif
