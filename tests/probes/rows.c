/* rows decode|encode TYPE: converts standard input between that type and floats. */
#include <stdio.h>
#include <string.h>

#include "engine/files/reader.h"
#include "kernels/kv.h"

enum {
    VALUES = 512, /* more than one block of any type, or one head */
};

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const moe_type cached = moe_kv_named(argv[2]);
    const moe_type type = cached == MOE_TYPE_COUNT ? moe_type_named(argv[2]) : cached;
    if (type == MOE_TYPE_COUNT)
        return 2;

    float values[VALUES];
    _Alignas(float) uint8_t room[1 + sizeof(values)];
    uint8_t *stored = room + 1; /* Tensors may lie at any address. */
    const size_t size = moe_row_bytes(type, VALUES);
    if (!strcmp(argv[1], "decode")) {
        while (fread(stored, size, 1, stdin)) {
            moe_decode_row(type, values, stored, VALUES);
            fwrite(values, sizeof(values), 1, stdout);
        }
    } else {
        while (fread(values, sizeof(values), 1, stdin)) {
            moe_encode_row(type, stored, values, VALUES);
            fwrite(stored, size, 1, stdout);
        }
    }
    return 0;
}
