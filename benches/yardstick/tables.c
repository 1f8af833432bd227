/* Random words of a table that is spread over both ranks, each of which issues to both. */
#include "harness.h"

enum { UPDATES = 1 << 22, ROUND = 1 << 16, SMALL_WORDS = 1 << 17, LARGE_WORDS = 1 << 24 };
static MPI_Win table;
static int64_t *part, words;
static long *indices;

static void open_table(long count) {
    uint64_t state = 0x9e3779b97f4a7c15 + rank;
    words = count;
    open_window(words * 8, &part, &table);
    indices = malloc(UPDATES * sizeof *indices);
    for (long k = 0; k < UPDATES; k++) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        indices[k] = (state >> 8) % (2 * words);
    }
    MPI_Win_lock_all(0, table);
    for (long k = 0; k < words; k++) part[k] = 2 * k + rank;
    MPI_Win_sync(table);
    MPI_Barrier(pair);
    /* The first access to each page of a neighbour costs a fault. */
    static const int64_t zero;
    for (long k = 0; k < words; k += 512) MPI_Accumulate(&zero, WORD, peer, k, WORD, MPI_SUM, table);
    MPI_Win_flush_all(table);
}
static void open_small(void) { open_table(SMALL_WORDS); }
static void open_large(void) { open_table(LARGE_WORDS); }

static int64_t added;
static void close_table(void) {
    int64_t surplus = -added, all;
    MPI_Win_sync(table);
    for (long k = 0; k < words; k++) surplus += part[k] - (2 * k + rank);
    MPI_Allreduce(&surplus, &all, WORD, MPI_SUM, pair);
    CHECK(all == 0);
    added = 0;
    MPI_Win_unlock_all(table);
    close_window(part, &table);
    free(indices);
}

static void histogram(long i) {
    const long *at = indices + i * ROUND % UPDATES;
    for (long k = 0; k < ROUND; k++) MPI_Accumulate(ones, WORD, at[k] % 2, at[k] / 2, WORD, MPI_SUM, table);
    MPI_Win_flush_all(table);
    added += ROUND;
}

static void gather(long i) {
    const long *at = indices + i * ROUND % UPDATES;
    for (long k = 0; k < ROUND; k++) MPI_Get(&buf[k], WORD, at[k] % 2, at[k] / 2, WORD, table);
    MPI_Win_flush_all(table);
    for (long k = 0; k < ROUND; k++) CHECK(buf[k] == at[k]);
}

static const struct test tests[] = {
    {"histogram_1m", histogram, ROUND, BOTH, NULL, open_small, close_table},
    {"histogram_128m", histogram, ROUND, BOTH, NULL, open_large, close_table},
    {"gather_1m", gather, ROUND, BOTH, NULL, open_small, close_table},
    {"gather_128m", gather, ROUND, BOTH, NULL, open_large, close_table},
    {0},
};

static void make_no_types(void) {}

int main(int argc, char **argv) { return run(argc, argv, tests, make_no_types); }
