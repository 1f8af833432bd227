/* Random nested datatypes move the bytes that the host's MPI_Pack and MPI_Unpack move.
 *
 *   datatypes FIRST_SEED SEEDS
 */
#include "check.h"

/* A type's bytes lie within REACH of the middle of a buffer. */
enum { REACH = 1 << 14, BYTES = 2 * REACH, BLOCKS = 50000 };
static uint64_t state;

static int between(int least, int most) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return least + (int)((state >> 33) % (most - least + 1));
}

static void release(MPI_Datatype type, int depth) {
    if (depth > 0) MPI_Type_free(&type);
}

/* Calls a constructor, or its large-count form on the same numbers as MPI_Count. */
#if MPI_VERSION >= 4
#define BUILD(name, plain, large) (between(0, 1) ? name plain : name##_c large)
#else
#define BUILD(name, plain, large) name plain
#endif

/* Intel MPI misplaces the rows of a cyclic dimension outside a block one. */
#ifdef I_MPI_VERSION
enum { PACKS_DARRAYS = 0 };
#else
enum { PACKS_DARRAYS = 1 };
#endif

static MPI_Datatype random_array(MPI_Datatype item) {
    static const int WAYS[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    int sizes[3], parts[3], starts[3], ways[3], blocks[3], grid[3], processes = 1;
    int n = between(1, 3), order = between(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    MPI_Count large_sizes[3], large_parts[3], large_starts[3];
    MPI_Datatype type;
    for (int k = 0; k < n; k++) {
        large_sizes[k] = sizes[k] = between(1, 7);
        large_parts[k] = parts[k] = between(1, sizes[k]);
        large_starts[k] = starts[k] = between(0, sizes[k] - parts[k]);
        ways[k] = WAYS[between(0, LENGTH(WAYS) - 1)];
        processes *= grid[k] = ways[k] == MPI_DISTRIBUTE_NONE ? 1 : between(1, 3);
        int least = ways[k] == MPI_DISTRIBUTE_CYCLIC ? 1 : (sizes[k] + grid[k] - 1) / grid[k];
        blocks[k] = between(0, 1) ? MPI_DISTRIBUTE_DFLT_DARG : between(least, least + 2);
    }
    int me = between(0, processes - 1);
    (void)large_sizes, (void)large_parts, (void)large_starts;
    if (between(0, 1) || !PACKS_DARRAYS)
        BUILD(MPI_Type_create_subarray, (n, sizes, parts, starts, order, item, &type),
              (n, large_sizes, large_parts, large_starts, order, item, &type));
    else
        BUILD(MPI_Type_create_darray,
              (processes, me, n, sizes, ways, blocks, grid, order, item, &type),
              (processes, me, n, large_sizes, ways, blocks, grid, order, item, &type));
    return type;
}

/* Has parts with no data, negative strides and offsets, and blocks that overlap. */
static MPI_Datatype random_type(int depth) {
    /* Not complex: Open MPI 5 rounds a stride between those to a multiple of their size. */
    MPI_Datatype leaves[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_INT64_T,
                             MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_2INT};
    if (depth == 0) return leaves[between(0, LENGTH(leaves) - 1)];

    MPI_Datatype type, parts[4], part = parts[0] = random_type(depth - 1);
    int n = between(0, 30) ? between(1, 4) : 0, length = between(1, 3), lengths[4], places[4];
    MPI_Aint offsets[4], lower, extent;
    MPI_Count large_lengths[4], large_places[4], large_offsets[4];
    MPI_Type_get_extent(part, &lower, &extent);
    for (int k = 0; k < 4; k++) {
        large_lengths[k] = lengths[k] = between(0, 3);
        large_places[k] = places[k] = between(-9, 12);
        large_offsets[k] = offsets[k] = places[k] * extent + 2 * between(0, 4);
    }
    /* Open MPI mistakes a stride of -1 byte for the default. */
    if (places[0] * extent == -1) large_places[0] = places[0] = -2;
    if (offsets[0] == -1) large_offsets[0] = offsets[0] = -2;
    (void)large_lengths, (void)large_places, (void)large_offsets;
    switch (between(0, 11)) {
    case 0: MPI_Type_dup(part, &type); break;
    case 1: BUILD(MPI_Type_contiguous, (n, part, &type), (n, part, &type)); break;
    case 2:
        BUILD(MPI_Type_vector, (n, length, places[0], part, &type),
              (n, length, places[0], part, &type));
        break;
    case 3:
        BUILD(MPI_Type_create_hvector, (n, length, offsets[0], part, &type),
              (n, length, offsets[0], part, &type));
        break;
    case 4:
        BUILD(MPI_Type_indexed, (n, lengths, places, part, &type),
              (n, large_lengths, large_places, part, &type));
        break;
    case 5:
        BUILD(MPI_Type_create_hindexed, (n, lengths, offsets, part, &type),
              (n, large_lengths, large_offsets, part, &type));
        break;
    case 6:
        BUILD(MPI_Type_create_indexed_block, (n, length, places, part, &type),
              (n, length, large_places, part, &type));
        break;
    case 7:
        BUILD(MPI_Type_create_hindexed_block, (n, length, offsets, part, &type),
              (n, length, large_offsets, part, &type));
        break;
    case 8:
        BUILD(MPI_Type_create_resized, (part, places[0], extent + 2 * length, &type),
              (part, places[0], extent + 2 * length, &type));
        break;
    case 9:
        for (int k = 1; k < n; k++) parts[k] = random_type(depth - 1);
        BUILD(MPI_Type_create_struct, (n, lengths, offsets, parts, &type),
              (n, large_lengths, large_offsets, parts, &type));
        for (int k = 1; k < n; k++) release(parts[k], depth - 1);
        break;
    default:
        MPI_Type_size(part, &n);
        if (n > 0 && extent > 0) type = random_array(part);
        else MPI_Type_dup(part, &type);
    }
    release(part, depth - 1);
    return type;
}

static int fits(MPI_Datatype type, int count) {
    MPI_Aint lower, extent, first, span;
    MPI_Count bytes;
    MPI_Type_size_x(type, &bytes);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &first, &span);
    if (bytes == 0) return 1;
    return bytes * count <= BYTES && labs(first) + span + count * labs(extent) < REACH;
}

static unsigned char pattern[BYTES], packed[BYTES], unpacked[BYTES], got[BYTES], zeros[BYTES];

/* The host says which bytes the type reads, and whether one comes twice, which forbids writing. */
static int pack(MPI_Datatype type, int count, int *overlaps) {
    int bytes = 0, position = 0, written = 0;
    MPI_Pack(pattern + REACH, count, type, packed, BYTES, &bytes, MPI_COMM_SELF);
    memset(unpacked, 0, BYTES);
    if (bytes) MPI_Unpack(packed, BYTES, &position, unpacked + REACH, count, type, MPI_COMM_SELF);
    for (int k = 0; k < BYTES; k++) written += unpacked[k] != 0;
    *overlaps = written != bytes;
    return bytes;
}

static void put(const void *from, int count, MPI_Datatype type, MPI_Aint at, int target_count,
                MPI_Datatype target_type, MPI_Win win) {
    MPI_Put(from, count, type, right, at, target_count, target_type, win);
    MPI_Win_flush(right, win);
}

static void get(int offset, int count, MPI_Datatype type, MPI_Aint at, int target_count,
                MPI_Datatype target_type, MPI_Win win) {
    memset(got, 0, BYTES);
    MPI_Get(got + offset, count, type, right, at, target_count, target_type, win);
    MPI_Win_flush(right, win);
}

/* Returns whether the seed's type was small enough to try. */
static int try_seed(long seed, MPI_Win win) {
    state = seed * 0x9e3779b97f4a7c15u;
    int count = between(1, 3), overlaps;
    MPI_Datatype type = random_type(between(1, 4));
    MPI_Type_commit(&type);
    if (!fits(type, count)) return MPI_Type_free(&type), 0;
    int bytes = pack(type, count, &overlaps);

    put(pattern + REACH, count, type, 0, bytes, MPI_BYTE, win);
    get(0, bytes, MPI_BYTE, 0, bytes, MPI_BYTE, win);
    CHECK_THAT(!memcmp(got, packed, bytes), "reading the origin, seed %ld", seed);
    put(pattern, BYTES, MPI_BYTE, 0, BYTES, MPI_BYTE, win);
    get(0, bytes, MPI_BYTE, REACH, count, type, win);
    CHECK_THAT(!memcmp(got, packed, bytes), "reading the target, seed %ld", seed);
    if (!overlaps) {
        get(REACH, count, type, REACH, count, type, win);
        CHECK_THAT(!memcmp(got, unpacked, BYTES), "writing the origin, seed %ld", seed);
        put(zeros, BYTES, MPI_BYTE, 0, BYTES, MPI_BYTE, win);
        put(packed, bytes, MPI_BYTE, REACH, count, type, win);
        get(0, BYTES, MPI_BYTE, 0, BYTES, MPI_BYTE, win);
        CHECK_THAT(!memcmp(got, unpacked, BYTES), "writing the target, seed %ld", seed);
    }
    MPI_Type_free(&type);
    return 1;
}

static MPI_Datatype irregular(int *places, int *lengths) {
    MPI_Datatype type;
    MPI_Type_indexed(BLOCKS, lengths, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Each type is freed before the flush, and another one takes over its handle. */
static void freed_before_the_flush(void) {
    static int places[BLOCKS], lengths[BLOCKS], values[8 * BLOCKS], old[8 * BLOCKS];
    int *memory, total = 0;
    state = 1;
    for (int k = 0; k < BLOCKS; k++)
        places[k] = 8 * k + between(0, 3), total += lengths[k] = between(1, 4);
    for (int k = 0; k < LENGTH(values); k++) values[k] = k + 1;
    MPI_Win win = allocate(sizeof values, MPI_COMM_WORLD, &memory);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < 3; round++) {
        MPI_Datatype type = irregular(places, lengths), other;
        if (round == 0) MPI_Put(values, 1, type, right, 0, 1, type, win);
        if (round == 1)
            MPI_Get_accumulate(values, 1, type, old, 1, type, right, 0, 1, type, MPI_SUM, win);
        if (round == 2) MPI_Get(values, total, MPI_INT, right, 0, 1, type, win);
        MPI_Type_free(&type);
        MPI_Type_vector(2, 1, 5, MPI_CHAR, &other);
        MPI_Type_commit(&other);
        MPI_Win_flush(right, win);
        MPI_Type_free(&other);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_fence(0, win);
    for (int k = 0, next = 0; k < LENGTH(values); k++) {
        int wanted = k >= places[k / 8] && k < places[k / 8] + lengths[k / 8] ? k + 1 : 0;
        CHECK_THAT(memory[k] == 2 * wanted && old[k] == wanted, "word %d", k);
        CHECK_THAT(!wanted || values[next++] == 2 * wanted, "word %d", k);
    }
    MPI_Win_free(&win);
}

/* In MPICH the part of a type has the handle of the program's own, which is decoded meanwhile. */
static void parts_with_several_references(MPI_Win win) {
    for (int stride = 2; stride < 50; stride++) {
        MPI_Datatype part, whole, again;
        int count;
        MPI_Aint none;
        MPI_Type_vector(2, 1, stride, MPI_CHAR, &part);
        MPI_Type_contiguous(1, part, &whole);
        MPI_Type_commit(&part), MPI_Type_commit(&whole);
        put(pattern, BYTES, MPI_BYTE, 0, BYTES, MPI_BYTE, win);
        for (int round = 0; round < 2; round++) {
            get(0, 1, whole, 0, 1, part, win);
            CHECK(got[0] == pattern[0] && !got[1] && got[stride] == pattern[stride]);
            MPI_Type_get_contents(whole, 1, 0, 1, &count, &none, &again);
            MPI_Type_free(&again);
        }
        MPI_Type_free(&part), MPI_Type_free(&whole);
    }
}

int main(int argc, char **argv) {
    begin();
    CHECK(argc == 3);
    long first = atol(argv[1]), seeds = atol(argv[2]), tried = 0;
    void *memory;
    for (int k = 0; k < BYTES; k++) pattern[k] = between(1, 255);
    MPI_Win win = allocate(BYTES, MPI_COMM_WORLD, &memory);
    MPI_Win_lock_all(0, win);
    for (long seed = first + rank; seed < first + seeds; seed += size) tried += try_seed(seed, win);
    CHECK(tried >= seeds / size / 2);
    parts_with_several_references(win);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    freed_before_the_flush();
    return end();
}
