/*
 * Version 1 of docs/cache-files.md, built here without the engine or OpenSSL. Users have such
 * files: a change that fails these tests needs a new version, and must still read this one.
 */
#include "tests/archive/folder.h"

typedef struct file {
    uint8_t bytes[8192];
    size_t size;
} file;

typedef struct fields {
    uint32_t version, kind, count, tail, parent, first;
} fields;

static const fields three_pages = {.version = 1, .count = 3, .parent = 6, .first = 7};
static const fields snapshot = {1, .kind = 1, .count = 1, .tail = 31, .parent = 9, .first = 50};

__extension__ typedef unsigned __int128 block;

static block ghash_step(block x)
{
    block product = 0, h = (block)0x66e94bd4ef8a2c3b << 64 | 0x884cfa59ca342b2e; /* AES(0, 0) */
    for (int bit = 127; bit >= 0; bit--) {
        product ^= x >> bit & 1 ? h : 0;
        h = h >> 1 ^ (h & 1 ? (block)0xe1 << 120 : 0);
    }
    return product;
}

static void add_bytes(file *f, const void *data, size_t size)
{
    memcpy(f->bytes + f->size, data, size);
    f->size += size;
}

static void add_number(file *f, uint64_t number, int bytes)
{
    for (; bytes--; number /= 256)
        f->bytes[f->size++] = number % 256;
}

static void add_checksum(file *f, const file *of)
{
    block sum = 0;
    for (size_t at = 0; at < of->size; at += 16) {
        for (size_t i = 0; i < 16 && at + i < of->size; i++)
            sum ^= (block)of->bytes[at + i] << (120 - 8 * i);
        sum = ghash_step(sum);
    }
    sum = ghash_step(sum ^ (block)(of->size * 8) << 64);
    sum ^= (block)0x58e2fccefa7e3061 << 64 | 0x367f1d57a4e7455a; /* the tag of nothing */
    for (int shift = 120; shift >= 0; shift -= 8)
        f->bytes[f->size++] = (uint8_t)(sum >> shift);
}

static file build(fields with)
{
    file f = {0}, data = {0};
    for (uint32_t i = 0; i < with.count; i++)
        for (size_t at = 0; at < (with.kind == 1 ? 5000 : 128); at++)
            data.bytes[data.size++] = data_byte(with.first + i, at);

    add_bytes(&f, "MOECACHE", 8);
    add_number(&f, with.version, 4);
    add_number(&f, with.kind, 4);
    add_bytes(&f, "the model's own", 16);
    add_number(&f, 128, 8);
    add_number(&f, 5000, 8);
    add_number(&f, with.count, 4);
    add_number(&f, with.tail, 4);
    add_bytes(&f, key(with.parent).bytes, 16);
    add_checksum(&f, &data);
    for (uint32_t i = 0; i < with.count; i++)
        add_bytes(&f, key(with.first + i).bytes, 16);
    add_checksum(&f, &f);
    add_bytes(&f, data.bytes, data.size);
    return f;
}

static const char *path_of(fields with)
{
    return entry_path(with.first + with.count - 1, (int)with.count);
}

static void place(fields with)
{
    const file f = build(with);
    mkdir(here.folder, 0700);
    put_file(path_of(with), f.bytes, f.size);
}

TEST(entries_of_version_1_are_read)
{
    place(three_pages);
    place(snapshot);
    reopen();
    assert_int_equal(read_back(7), 3);
    assert_false(moe_archive_parcel(here.archive)->is_snapshot);
    assert_int_equal(tails(9), 1u << 31);
    assert_int_equal(read_back(50), 1);
    assert_true(moe_archive_parcel(here.archive)->is_snapshot);
    assert_int_equal(moe_archive_parcel(here.archive)->tail, 31);
    assert_logged(0, "");
}

static void assert_written(fields with)
{
    const file expected = build(with);
    file found;
    assert_int_equal(get_file(path_of(with), found.bytes, sizeof(found.bytes)), expected.size);
    assert_memory_equal(found.bytes, expected.bytes, expected.size);
}

TEST(entries_are_written_as_version_1)
{
    reopen();
    write_pages(6, 7, 3);
    write_entry(9, 50, 1, 31);
    assert_written(three_pages);
    assert_written(snapshot);
    assert_int_equal(folder_contents().files, 2);
}

TEST(a_parcel_holds_the_largest_entry_of_version_1)
{
    const size_t mib = 1 << 20;
    assert_int_equal(moe_parcel_pages(128, 0), 256);
    assert_int_equal(moe_parcel_pages(mib / 8 + 1, 0), 255);
    assert_int_equal(moe_parcel_pages(3 * mib, 0), 10);
    assert_int_equal(moe_parcel_pages(3 * mib, 64 * mib), 21);
    assert_int_equal(moe_parcel_pages(100 * mib, 64 * mib), 1);
}

static void assert_refused(fields with, const char *why)
{
    place(with);
    reopen();
    assert_logged(1, why);
    assert_int_equal(moe_archive_size(here.archive) + folder_contents().files, 0);
}

TEST(a_later_version_and_values_out_of_range_are_dropped_despite_good_checksums)
{
    assert_refused((fields){.version = 2, .count = 1}, "another format version");
    assert_refused((fields){1, .kind = 2, .count = 1}, "header is damaged");
    assert_refused((fields){1, .count = 0}, "header is damaged");
    assert_refused((fields){1, .count = 1, .tail = 1}, "header is damaged");
    assert_refused((fields){1, .kind = 1, .count = 1, .tail = 32}, "header is damaged");
    assert_refused((fields){1, .kind = 1, .count = 1, .tail = UINT32_MAX}, "header is damaged");
}

TEST(every_bit_that_flips_is_noticed)
{
    place(three_pages);
    file f = build(three_pages);
    const size_t header = f.size - 3 * 128;
    for (size_t at = 0; at < f.size; at += at < header ? 1 : 29) {
        f.bytes[at] ^= 1 << at % 8;
        put_file(path_of(three_pages), f.bytes, f.size);
        f.bytes[at] ^= 1 << at % 8;
        reopen();
        assert_int_equal(has(9), at >= header);
        assert_int_equal(read_back(9), 0);
        assert_logged(1, at < header ? "dropped" : "data is damaged");
        assert_false(has(7) || exists(path_of(three_pages)));
    }
}

TEST(a_file_of_the_wrong_length_is_dropped)
{
    const size_t whole = build(three_pages).size, lengths[] = {0, 11, 87, 151, 152, whole - 1};
    for (int i = 0; i <= MOE_COUNT(lengths); i++) {
        place(three_pages);
        const bool longer = i == MOE_COUNT(lengths);
        assert_int_equal(truncate(path_of(three_pages), longer ? whole + 1 : lengths[i]), 0);
        reopen();
        assert_logged(1, longer ? "too long" : "cut short");
        assert_false(has(7) || exists(path_of(three_pages)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(entries_of_version_1_are_read),
        IN_FOLDER(entries_are_written_as_version_1),
        cmocka_unit_test(a_parcel_holds_the_largest_entry_of_version_1),
        IN_FOLDER(a_later_version_and_values_out_of_range_are_dropped_despite_good_checksums),
        IN_FOLDER(every_bit_that_flips_is_noticed),
        IN_FOLDER(a_file_of_the_wrong_length_is_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
