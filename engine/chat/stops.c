/* Knuth-Morris-Pratt, once for each string. */
#include "engine/chat/stops.h"

#include <stdlib.h>
#include <string.h>

static uint16_t extend(const moe_stop *stop, uint16_t matched, char c)
{
    while (matched && stop->text.data[matched] != c)
        matched = stop->fallback[matched];
    return (uint16_t)(matched + (stop->text.data[matched] == c));
}

int moe_stops_add(moe_stops *stops, moe_str text, moe_error *err)
{
    if (!text.size)
        return 0;
    if (stops->count == MOE_MAX_STOPS || text.size > MOE_MAX_STOP_SIZE)
        return moe_fail(err, MOE_E_INVALID, "at most %d strings of %d bytes can be given",
                        MOE_MAX_STOPS, MOE_MAX_STOP_SIZE);
    uint16_t *fallback = calloc(text.size, sizeof(*fallback) + 1);
    if (!fallback)
        return moe_fail_memory(err);

    moe_stop *stop = &stops->items[stops->count++];
    *stop = (moe_stop){fallback, {memcpy(fallback + text.size, text.data, text.size), text.size}};
    for (size_t length = 2; length < text.size; length++)
        fallback[length] = extend(stop, fallback[length - 1], text.data[length - 1]);
    return 0;
}

void moe_stops_free(moe_stops *stops)
{
    while (stops->count)
        free(stops->items[--stops->count].fallback);
}

bool moe_stops_contain(const moe_stops *stops, moe_str text)
{
    for (int i = 0; i < stops->count; i++) {
        const moe_str stop = stops->items[i].text;
        if (stop.size == text.size && !memcmp(stop.data, text.data, text.size))
            return true;
    }
    return false;
}

/* Returns whether `c` completes a string. */
static bool advance(const moe_stops *stops, moe_stop_search *search, char c)
{
    bool completes = false;
    for (int i = 0; i < stops->count; i++) {
        const moe_stop *stop = &stops->items[i];
        search->matched[i] = extend(stop, search->matched[i], c);
        completes |= search->matched[i] == stop->text.size;
    }
    return completes;
}

bool moe_stops_search(const moe_stops *stops, moe_stop_search *search, moe_str piece,
                      size_t *withheld)
{
    for (size_t at = 0; at < piece.size; at++) {
        if (advance(stops, search, piece.data[at])) {
            *withheld = moe_stops_found(stops, search).size + (piece.size - at - 1);
            return true;
        }
    }
    *withheld = 0;
    for (int i = 0; i < stops->count; i++) {
        if (search->matched[i] > *withheld)
            *withheld = search->matched[i];
    }
    return false;
}

moe_str moe_stops_found(const moe_stops *stops, const moe_stop_search *search)
{
    moe_str found = {0};
    for (int i = 0; i < stops->count; i++) {
        const moe_str text = stops->items[i].text;
        if (search->matched[i] == text.size && text.size > found.size)
            found = text;
    }
    return found;
}
