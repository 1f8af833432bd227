/* Operations on one item, in series long enough for them to take their shortest ways. */
#include "check.h"
#include <complex.h>

enum { BYTES = 64, OWN = 32, FILLER = 0x5a };

/* All ranks add to an item of rank 0's. Each has another to itself, at its right. */
#define SERIES(type, datatype, step)                                                         \
    for (int kind = 0; kind < 4; kind++) {                                                   \
        int at = kind % 2, rounds = at || kind > 1 ? 5 : 400;                                \
        type one = step, seen, next;                                                         \
        char *memory;                                                                        \
        MPI_Win win = open_window(kind > 1, &memory, at, sizeof one);                        \
        for (int k = 1; k <= rounds; k++) {                                                  \
            MPI_Accumulate(&one, 1, datatype, 0, at, 1, datatype, MPI_SUM, win);             \
            MPI_Fetch_and_op(&one, &seen, datatype, 0, at, MPI_SUM, win);                    \
            MPI_Fetch_and_op(&one, &seen, datatype, MPI_PROC_NULL, at, MPI_SUM, win);        \
            MPI_Put(&one, 1, datatype, MPI_PROC_NULL, at, 1, datatype, win);                 \
            MPI_Win_flush_all(win);                                                          \
            next = k * one;                                                                  \
            MPI_Fetch_and_op(&next, &seen, datatype, right, OWN + at, MPI_REPLACE, win);     \
            MPI_Win_flush(right, win);                                                       \
            CHECK(seen == (type)((k - 1) * one));                                            \
            MPI_Fetch_and_op(NULL, &seen, datatype, right, OWN + at, MPI_NO_OP, win);        \
            MPI_Win_flush(right, win);                                                       \
            CHECK(seen == next);                                                             \
        }                                                                                    \
        MPI_Put(&one, 1, datatype, right, OWN + at, 1, datatype, win);                       \
        MPI_Win_flush_all(win);                                                              \
        MPI_Barrier(MPI_COMM_WORLD);                                                         \
        MPI_Get(&seen, 1, datatype, 0, at, 1, datatype, win);                                \
        MPI_Win_unlock_all(win);                                                             \
        CHECK(seen == (type)(2 * rounds * size * one));                                      \
        CHECK(!memcmp(memory + OWN + at, &one, sizeof one));                                 \
        CHECK(memory[at + sizeof one] == FILLER && memory[OWN + at + sizeof one] == FILLER); \
        MPI_Win_free(&win);                                                                  \
    }

/* Both items are zero, and the bytes around them are marked. */
static MPI_Win open_window(int is_own_memory, char **memory, int at, int bytes) {
    static _Alignas(8) char own[BYTES];
    MPI_Win win;
    if (is_own_memory) MPI_Win_create(*memory = own, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    else win = allocate(BYTES, MPI_COMM_WORLD, memory);
    memset(*memory, FILLER, BYTES);
    memset(*memory + at, 0, bytes), memset(*memory + OWN + at, 0, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);
    return served(win);
}

int main(void) {
    begin();
    SERIES(int64_t, MPI_INT64_T, -3000000000)
    SERIES(int, MPI_INT, -7)
    SERIES(short, MPI_SHORT, -1)
    SERIES(double, MPI_DOUBLE, -0.25)
    SERIES(float, MPI_FLOAT, 0.5f)
    SERIES(float complex, MPI_C_FLOAT_COMPLEX, 1 - 2 * I)
    return end();
}
