/* Short bursts, and tiles of odd sizes, each followed by a flush. Rank 0 issues them to rank 1.
 * And blocks that both ranks exchange, each in an active epoch. */
#include "harness.h"

/* So many operations of so many words, with a gap between two. */
#define BURSTS(X) X(2, 1) X(5, 1) X(12, 1) X(6, 100) X(40, 100) X(3, 900) X(8, 1700) X(1, 6000)
/* So many rows of so many words, at a stride. */
#define TILES(X) X(3, 1, 7) X(9, 5, 40) X(200, 2, 9) X(17, 33, 512) X(500, 7, 64) X(100, 100, 700) X(128, 1, 512)
/* So many words. */
#define EXCHANGES(X) X(5000) X(130000)
enum { GAP = 5 };

static long words_of_round;

static void get_burst(long i, int count, int words) {
    for (long k = 0; k < count; k++) get(buf + k * words, words, (i & 7) + k * (words + GAP));
    flush();
    CHECK(buf[(count - 1) * words] == (i & 7) + (count - 1) * (words + GAP));
}
static void put_burst(int count, int words) {
    for (long k = 0; k < count; k++) put(buf + k * (words + GAP) + 1, words, k * (words + GAP));
    flush();
}
static void acc_burst(long i, int count, int words) {
    for (long k = 0; k < count; k++) add(words, (i & 7) + k * (words + GAP));
    flush();
}

#define BURST_CASES(count, words)                                                    \
    static void get_##count##_of_##words(long i) { get_burst(i, count, words); }     \
    static void put_##count##_of_##words(long i) { (void)i, put_burst(count, words); } \
    static void acc_##count##_of_##words(long i) { acc_burst(i, count, words); }     \
    static void count_##count##_of_##words(void) { words_of_round = count * words; }
BURSTS(BURST_CASES)

static MPI_Datatype tile;
static void open_tile(int rows, int words, int stride) {
    MPI_Type_vector(rows, words, stride, MPI_INT64_T, &tile);
    MPI_Type_commit(&tile);
    words_of_round = rows * words;
}
static void close_tile(void) { MPI_Type_free(&tile); }
static void get_tile(long i, long last) {
    MPI_Get(buf, words_of_round, MPI_INT64_T, peer, i & 7, 1, tile, win);
    flush();
    CHECK(buf[words_of_round - 1] == last + (i & 7));
}
static void put_tile(long i) { (void)i; MPI_Put(buf + 1, 1, tile, peer, 0, 1, tile, win); flush(); }
static void acc_tile(long i) { MPI_Accumulate(ones, words_of_round, MPI_INT64_T, peer, i & 7, 1, tile, MPI_SUM, win); flush(); }

#define TILE_CASES(rows, words, stride)                                                       \
    static void get_##rows##x##words(long i) { get_tile(i, (rows - 1) * stride + words - 1); } \
    static void open_##rows##x##words(void) { open_tile(rows, words, stride); }
TILES(TILE_CASES)

static void fence_get(long i, int words) {
    get(buf, words, i & 7);
    MPI_Win_fence(0, win);
    CHECK(buf[words - 1] == words - 1 + (i & 7));
}
static void pscw_put(int words) {
    MPI_Win_post(peer_group, 0, win);
    MPI_Win_start(peer_group, 0, win);
    put(buf + 1, words, 0);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
}

#define EXCHANGE_CASES(words)                                           \
    static void fence_get_##words(long i) { fence_get(i, words); }      \
    static void pscw_put_##words(long i) { (void)i, pscw_put(words); }  \
    static void count_##words(void) { words_of_round = words; }
EXCHANGES(EXCHANGE_CASES)

static void bumped(long rounds, long ops) { (void)ops; bumped_once(rounds, words_of_round); }
static void added(long rounds, long ops) { (void)ops; counted(rounds, words_of_round); }

#define BURST_TESTS(count, words)                                                  \
    T(get_##count##_of_##words, 1, LOCK_ALL, untouched),                           \
    T(put_##count##_of_##words, 1, LOCK_ALL, bumped, count_##count##_of_##words),  \
    T(acc_##count##_of_##words, 1, LOCK_ALL, added, count_##count##_of_##words),
#define TILE_TESTS(rows, words, stride)                                                       \
    T(get_##rows##x##words, 1, LOCK_ALL, untouched, open_##rows##x##words, close_tile),       \
    {"put_" #rows "x" #words, put_tile, 1, LOCK_ALL, bumped, open_##rows##x##words, close_tile}, \
    {"acc_" #rows "x" #words, acc_tile, 1, LOCK_ALL, added, open_##rows##x##words, close_tile},
#define EXCHANGE_TESTS(words) \
    T(fence_get_##words, 1, FENCE | BOTH, untouched), T(pscw_put_##words, 1, BOTH, bumped, count_##words),
static const struct test tests[] = {BURSTS(BURST_TESTS) TILES(TILE_TESTS) EXCHANGES(EXCHANGE_TESTS) {0}};

static void make_no_types(void) {}

int main(int argc, char **argv) { return run(argc, argv, tests, make_no_types); }
