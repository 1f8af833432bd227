/* Operations on one item, in series long enough for them to take their shortest ways. */
#include "check.h"
#include <complex.h>

enum { ROUNDS = 1500, BYTES = 64, OWN = 32, FILLER = 0x5a };

/* All ranks add to one item of rank 0's. Each has another at its right to itself. */
#define SERIES(type, datatype, step)                                                      \
    for (int at = 0; at < 2; at++) { /* aligned, and not */                               \
        type one = step, seen, next;                                                      \
        fill(win, memory, at, sizeof one);                                                \
        for (int k = 1; k <= ROUNDS; k++) {                                               \
            MPI_Accumulate(&one, 1, datatype, 0, at, 1, datatype, MPI_SUM, win);          \
            MPI_Fetch_and_op(&one, &seen, datatype, 0, at, MPI_SUM, win);                 \
            MPI_Fetch_and_op(&one, &seen, datatype, MPI_PROC_NULL, at, MPI_SUM, win);     \
            MPI_Put(&one, 1, datatype, MPI_PROC_NULL, at, 1, datatype, win);              \
            MPI_Win_flush_all(win);                                                       \
            next = k * one;                                                               \
            MPI_Fetch_and_op(&next, &seen, datatype, right, OWN + at, MPI_REPLACE, win);  \
            MPI_Win_flush(right, win);                                                    \
            CHECK(seen == (type)((k - 1) * one));                                         \
            MPI_Fetch_and_op(NULL, &seen, datatype, right, OWN + at, MPI_NO_OP, win);     \
            MPI_Win_flush(right, win);                                                    \
            CHECK(seen == next);                                                          \
        }                                                                                 \
        MPI_Put(&one, 1, datatype, right, OWN + at, 1, datatype, win);                    \
        MPI_Win_flush_all(win);                                                           \
        MPI_Barrier(MPI_COMM_WORLD);                                                      \
        MPI_Get(&seen, 1, datatype, 0, at, 1, datatype, win);                             \
        MPI_Win_flush(0, win);                                                            \
        CHECK(seen == (type)(2 * ROUNDS * size * one));                                   \
        CHECK(!memcmp(memory + OWN + at, &one, sizeof one));                              \
        CHECK(memory[at + sizeof one] == FILLER && memory[OWN + at + sizeof one] == FILLER); \
    }

/* Zeroes both items, and marks the bytes around them. */
static void fill(MPI_Win win, char *memory, int at, int bytes) {
    MPI_Barrier(MPI_COMM_WORLD);
    memset(memory, FILLER, BYTES);
    memset(memory + at, 0, bytes), memset(memory + OWN + at, 0, bytes);
    MPI_Win_sync(win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void all_series(MPI_Win win, char *memory) {
    MPI_Win_lock_all(0, win);
    SERIES(int64_t, MPI_INT64_T, -3000000000)
    SERIES(int, MPI_INT, -7)
    SERIES(short, MPI_SHORT, -1)
    SERIES(double, MPI_DOUBLE, -0.25)
    SERIES(float, MPI_FLOAT, 0.5f)
    SERIES(float complex, MPI_C_FLOAT_COMPLEX, 1 - 2 * I)
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

int main(void) {
    static _Alignas(8) char own[BYTES];
    char *mapped;
    MPI_Win win;
    begin();
    win = allocate(BYTES, MPI_COMM_WORLD, &mapped);
    all_series(win, mapped);
    MPI_Win_create(own, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    all_series(served(win), own);
    return end();
}
