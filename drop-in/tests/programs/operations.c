/* Every operation, on every flavour of window, in every kind of epoch. */
#include "check.h"

enum { PUT, GET, SUM, FETCH, ADD, SWAP, WORDS };
enum flavour { CREATE, ALLOC_MEM, ALLOCATE, SHARED, DYNAMIC, FLAVOURS };
enum epoch { FENCE, PSCW, LOCK, LOCK_ALL, EPOCHS };

static void open_epoch(enum epoch epoch, MPI_Win win) {
    MPI_Group origin = group_of(left), target = group_of(right);
    MPI_Barrier(MPI_COMM_WORLD);
    if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (epoch == PSCW) MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
    if (epoch == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
    if (epoch == LOCK_ALL) MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

static void close_epoch(enum epoch epoch, MPI_Win win) {
    if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (epoch == PSCW) MPI_Win_complete(win), MPI_Win_wait(win);
    if (epoch == LOCK) MPI_Win_flush_local(right, win), MPI_Win_flush(right, win);
    if (epoch == LOCK) MPI_Win_unlock(right, win);
    if (epoch == LOCK_ALL) MPI_Win_flush_local_all(win), MPI_Win_flush_all(win);
    if (epoch == LOCK_ALL) MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
}

/* Word k of the right neighbour is at displacement `first + k * step`. */
static void exchange(MPI_Win win, long *words, MPI_Aint first, MPI_Aint step, enum epoch epoch) {
    long mine = rank + 1, expected = 100 * right + SWAP, old[WORDS];
    for (int k = 0; k < WORDS; k++) words[k] = 100 * rank + k;
    open_epoch(epoch, win);
    MPI_Put(&mine, 1, MPI_LONG, right, first + PUT * step, 1, MPI_LONG, win);
    MPI_Get(&old[GET], 1, MPI_LONG, right, first + GET * step, 1, MPI_LONG, win);
    MPI_Accumulate(&mine, 1, MPI_LONG, right, first + SUM * step, 1, MPI_LONG, MPI_SUM, win);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, &old[FETCH], 1, MPI_LONG, right,
                       first + FETCH * step, 1, MPI_LONG, MPI_NO_OP, win);
    MPI_Fetch_and_op(&mine, &old[ADD], MPI_LONG, right, first + ADD * step, MPI_SUM, win);
    MPI_Compare_and_swap(&mine, &expected, &old[SWAP], MPI_LONG, right, first + SWAP * step, win);
    MPI_Put(NULL, 0, MPI_LONG, right, first, 0, MPI_INT, win);
    MPI_Put(&mine, 1, MPI_LONG, MPI_PROC_NULL, 99, 1, MPI_LONG, win);
    MPI_Fetch_and_op(NULL, NULL, MPI_LONG, MPI_PROC_NULL, 99, MPI_SUM, win);
    close_epoch(epoch, win);
    CHECK(words[PUT] == left + 1 && words[SWAP] == left + 1);
    CHECK(words[SUM] == 100 * rank + SUM + left + 1 && words[ADD] == 100 * rank + ADD + left + 1);
    CHECK(words[GET] == 100 * rank + GET && words[FETCH] == 100 * rank + FETCH);
    CHECK(old[GET] == 100 * right + GET && old[FETCH] == 100 * right + FETCH);
    CHECK(old[ADD] == 100 * right + ADD && old[SWAP] == 100 * right + SWAP);
}

static MPI_Aint address_at_right(void *memory) {
    MPI_Aint here, there;
    MPI_Get_address(memory, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, left, 0, &there, 1, MPI_AINT, right, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return there;
}

static void run_flavour(enum flavour flavour) {
    long plain[WORDS], *words = plain;
    MPI_Aint first = 0, step = 1, bytes = sizeof plain, unit = sizeof(long);
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Win win;
    if (flavour == ALLOC_MEM) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &words);
    if (flavour <= ALLOC_MEM) MPI_Win_create(words, bytes, unit, MPI_INFO_NULL, comm, &win);
    if (flavour == ALLOCATE) MPI_Win_allocate(bytes, unit, MPI_INFO_NULL, comm, &words, &win);
    if (flavour == SHARED) MPI_Win_allocate_shared(bytes, unit, MPI_INFO_NULL, comm, &words, &win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
        MPI_Win_attach(win, words, bytes);
        first = address_at_right(words), step = unit;
    }
    for (int epoch = 0; epoch < EPOCHS; epoch++) exchange(served(win), words, first, step, epoch);
    if (flavour == DYNAMIC) MPI_Win_detach(win, words);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
    if (flavour == ALLOC_MEM) MPI_Free_mem(words);
}

/* MPI_BOTTOM on both sides, across two regions that touch. */
static void absolute_addresses(void) {
    int from[4] = {rank, 1, 2, 3}, to[4] = {0}, four = 4;
    MPI_Aint here, there = address_at_right(to);
    MPI_Datatype source, target;
    MPI_Win win;
    MPI_Get_address(from, &here);
    MPI_Type_create_hindexed(1, &four, &here, MPI_INT, &source);
    MPI_Type_create_hindexed(1, &four, &there, MPI_INT, &target);
    MPI_Type_commit(&source);
    MPI_Type_commit(&target);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, to, 2 * sizeof(int));
    MPI_Win_attach(win, to + 2, 2 * sizeof(int));
    MPI_Win_fence(0, served(win));
    MPI_Put(MPI_BOTTOM, 1, source, right, 0, 1, target, win);
    MPI_Win_fence(0, win);
    CHECK(to[0] == left && to[3] == 3);
    MPI_Win_lock(MPI_LOCK_SHARED, MPI_PROC_NULL, 0, win);
    MPI_Win_flush(MPI_PROC_NULL, win);
    MPI_Win_unlock(MPI_PROC_NULL, win);
    MPI_Win_free(&win);
    MPI_Type_free(&source);
    MPI_Type_free(&target);
}

/* Bursts of every short length, long enough for a thread to own its lane. */
static void short_blocks(void) {
    enum { LENGTHS = 70, BLOCKS = 12 * LENGTHS };
    static unsigned char data[BLOCKS][LENGTHS], old[BLOCKS][LENGTHS], got[BLOCKS][LENGTHS];
    unsigned char(*memory)[LENGTHS];
    MPI_Datatype type = MPI_UNSIGNED_CHAR;
    MPI_Win win = allocate(sizeof data, MPI_COMM_WORLD, &memory);
    for (int k = 0; k < BLOCKS; k++)
        for (int at = 0; at < LENGTHS; at++) data[k][at] = 1 + (k + at) % 80;
    for (int step = 0; step < 4; step++) {
        MPI_Win_fence(0, win);
        for (int k = 0; k < BLOCKS; k++) {
            int n = k % LENGTHS, at = k * LENGTHS;
            if (step == 0) MPI_Put(data[k], n, type, right, at, n, type, win);
            if (step == 1) MPI_Accumulate(data[k], n, type, right, at, n, type, MPI_SUM, win);
            if (step == 2)
                MPI_Get_accumulate(data[k], n, type, old[k], n, type, right, at, n, type, MPI_SUM,
                                   win);
            if (step == 3) MPI_Get(got[k], n, type, right, at, n, type, win);
        }
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int k = 0; k < BLOCKS; k++)
        for (int at = 0; at < LENGTHS; at++) {
            int sent = at < k % LENGTHS ? data[k][at] : 0;
            CHECK(old[k][at] == 2 * sent && got[k][at] == 3 * sent && memory[k][at] == 3 * sent);
        }
    MPI_Win_free(&win);
}

/* So many single elements that they take no lock, from all ranks, in operations that most CPUs
 * have no instruction for. */
static void contended_words(void) {
    enum { ROUNDS = 5000 };
    struct words { double sum; float highest; unsigned bits; } *words;
    MPI_Win win = allocate(sizeof *words, MPI_COMM_WORLD, &words);
    double half = 0.5, old[ROUNDS + 1];
    float values[ROUNDS + 1];
    unsigned bit = 1u << rank;
    MPI_Win_lock_all(0, win);
    for (int k = 0; k <= ROUNDS; k++) {
        values[k] = k % 100 + rank;
        MPI_Fetch_and_op(&half, &old[k], MPI_DOUBLE, 0, 0, MPI_SUM, win);
        MPI_Accumulate(&values[k], 1, MPI_FLOAT, 0, 8, 1, MPI_FLOAT, MPI_MAX, win);
        MPI_Accumulate(&bit, 1, MPI_UNSIGNED, 0, 12, 1, MPI_UNSIGNED, MPI_BXOR, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int k = 0; k < ROUNDS; k++) CHECK(old[k] < old[k + 1]);
    if (rank == 0) CHECK(words->sum == size * (ROUNDS + 1) * half && words->highest == 98 + size);
    if (rank == 0) CHECK(words->bits == (1u << size) - 1);
    MPI_Win_free(&win);
}

static void large_count_forms(void) {
#if MPI_VERSION >= 4
    int *words, two[2] = {rank, 7}, old[2], got[2];
    MPI_Request request;
    MPI_Win win;
    MPI_Win_allocate_c(sizeof two, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, served(win));
    MPI_Put_c(two, 2, MPI_INT, right, 0, 2, MPI_INT, win);
    MPI_Win_flush(right, win);
    MPI_Accumulate_c(two, 2, MPI_INT, right, 0, 2, MPI_INT, MPI_SUM, win);
    MPI_Get_accumulate_c(two, 2, MPI_INT, old, 2, MPI_INT, right, 0, 2, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(right, win);
    MPI_Rget_c(got, 2, MPI_INT, right, 0, 2, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(old[0] == 2 * rank && old[1] == 14 && got[0] == 3 * rank && got[1] == 21);
    MPI_Win_unlock(right, win);
    MPI_Win_free(&win);
#endif
}

int main(void) {
    begin();
    for (int flavour = 0; flavour < FLAVOURS; flavour++) run_flavour(flavour);
    absolute_addresses();
    short_blocks();
    contended_words();
    large_count_forms();
    return end();
}
