/* Every operation takes buffers on a GPU, and windows over its memory go to the host.
 *
 *   gpu DRIVER     libcuda.so.1, or the path of a stand-in. It is loaded after MPI_Init.
 */
#include "check.h"
#include <dlfcn.h>

enum { WORDS = 1 << 17, BYTES = WORDS * sizeof(int) };
static void *driver, *context;
static int seen[WORDS];
#define CUDA(name, type, ...) CHECK(((int(*) type)dlsym(driver, #name))(__VA_ARGS__) == 0)

static void copy(void *to, void *from) {
    CUDA(cuCtxPushCurrent_v2, (void *), context);
    CUDA(cuMemcpyAsync, (void *, void *, size_t, void *), to, from, BYTES, NULL);
    CUDA(cuStreamSynchronize, (void *), NULL);
    CUDA(cuCtxPopCurrent_v2, (void *), &context);
}

/* A buffer on the device that counts up from `first`. */
static int *counting_from(int first) {
    int *buffer;
    CUDA(cuCtxPushCurrent_v2, (void *), context);
    CUDA(cuMemAlloc_v2, (void *, size_t), &buffer, BYTES);
    CUDA(cuCtxPopCurrent_v2, (void *), &context);
    for (int k = 0; k < WORDS; k++) seen[k] = first + k;
    copy(buffer, seen);
    return buffer;
}

/* Moves `count` items from a buffer on the device to another, and compares that with the host's own
 * packing. Where the driver counts its copies, there are at most so many from and to the device. */
static void moves_in_few_copies(MPI_Win win, MPI_Datatype type, int count, int loads, int stores) {
    static int wanted[WORDS], packed[WORDS], middle = WORDS / 2;
    int *from = counting_from(0), *to, bytes = 0, at = 0, none = 0;
    int *copies = dlsym(driver, "copies") ?: &none;
    MPI_Type_commit(&type);
    MPI_Pack(seen + middle, count, type, packed, BYTES, &bytes, MPI_COMM_WORLD);
    to = counting_from(-WORDS);
    memcpy(wanted, seen, BYTES);
    MPI_Unpack(packed, bytes, &at, wanted + middle, count, type, MPI_COMM_WORLD);
    *copies = 0;
    MPI_Put(from + middle, count, type, right, 0, bytes / sizeof(int), MPI_INT, win);
    MPI_Win_flush(right, win);
    CHECK(*copies <= loads);
    *copies = 0;
    MPI_Get(to + middle, count, type, right, 0, bytes / sizeof(int), MPI_INT, win);
    MPI_Win_flush(right, win);
    CHECK(*copies <= stores);
    copy(seen, to);
    CHECK(!memcmp(seen, wanted, BYTES));
    MPI_Type_free(&type);
}

static void layouts(MPI_Win win) {
    int lengths[200], starts[200];
    MPI_Datatype type;
    for (int k = 0; k < 200; k++) lengths[k] = 1 + k % 3, starts[k] = 5 * k;
    MPI_Type_vector(4096, 1, 3, MPI_INT, &type);
    moves_in_few_copies(win, type, 1, 1, 1);
    MPI_Type_create_resized(MPI_INT, 0, 12, &type);
    moves_in_few_copies(win, type, 4096, 1, 1);
    MPI_Type_indexed(200, lengths, starts, MPI_INT, &type);
    moves_in_few_copies(win, type, 2, 1, 400);
    MPI_Type_vector(3, 2, -7, MPI_INT, &type);
    moves_in_few_copies(win, type, 1, 3, 3);
    MPI_Type_vector(3, 2, 20000, MPI_INT, &type);
    moves_in_few_copies(win, type, 1, 3, 3);
}

int main(int argc, char **argv) {
    int *memory;
    MPI_Aint address;
    MPI_Datatype every_third, absolute;
    MPI_Request request;
    begin();
    CHECK(driver = dlopen(argv[1], RTLD_NOW));
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void *, int), &context, 0);
    int *source = counting_from(rank), *result = counting_from(-WORDS);
    MPI_Win win = allocate(BYTES, MPI_COMM_WORLD, &memory);

    MPI_Win_fence(0, win);
    MPI_Put(source, WORDS, MPI_INT, right, 0, WORDS, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(source, WORDS, MPI_INT, right, 0, WORDS, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int k = 0; k < WORDS; k++) CHECK(memory[k] == 2 * (left + k));
    MPI_Barrier(MPI_COMM_WORLD);

    /* The gaps of a result stay as they were. */
    MPI_Type_vector(100, 1, 3, MPI_INT, &every_third);
    MPI_Type_commit(&every_third);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
    MPI_Rget(result, 1, every_third, right, 0, 100, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    copy(seen, result);
    for (int k = 0; k < 300; k++) CHECK(seen[k] == (k % 3 ? k - WORDS : 2 * (rank + k / 3)));

    /* So does what lies beyond the target's data. */
    MPI_Get(result + 300, 100, MPI_INT, right, 0, 10, MPI_INT, win);
    MPI_Win_flush(right, win);
    copy(seen, result);
    for (int k = 0; k < 100; k++) CHECK(seen[300 + k] == (k < 10 ? 2 * (rank + k) : 300 + k - WORDS));

    MPI_Get_address(source + 7, &address);
    MPI_Type_create_hindexed_block(1, 1, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Accumulate(MPI_BOTTOM, 1, absolute, right, 0, 1, MPI_INT, MPI_REPLACE, win);
    MPI_Compare_and_swap(source + 9, source + 7, result, MPI_INT, right, 0, win);
    MPI_Fetch_and_op(source + 1, result + 1, MPI_INT, right, 0, MPI_SUM, win);
    MPI_Get_accumulate(source, 1, MPI_INT, result + 2, 1, MPI_INT, right, 0, 1, MPI_INT,
                       MPI_REPLACE, win);
    MPI_Get_accumulate(NULL, 5, MPI_DATATYPE_NULL, result + 3, 1, MPI_INT, right, 0, 1, MPI_INT,
                       MPI_NO_OP, win);
    MPI_Get(result + 4, 1, MPI_INT, right, sizeof(int), 1, MPI_INT, win);
    layouts(win);
    MPI_Win_unlock(right, win);
    copy(seen, result);
    CHECK(seen[0] == rank + 7 && seen[1] == rank + 9 && seen[2] == 2 * rank + 10);
    CHECK(seen[3] == rank && seen[4] == 2 * (rank + 1));
    MPI_Type_free(&every_third), MPI_Type_free(&absolute);
    MPI_Win_free(&win);

    MPI_Win_create(rank == 0 ? source : seen, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CHECK(!*hint(win, "farside_version"));
    MPI_Win_free(&win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CHECK(!*hint(win, "farside_version"));
    MPI_Win_free(&win);
    return end();
}
