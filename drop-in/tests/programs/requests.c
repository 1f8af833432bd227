/* The requests of operations complete in every wait and test call, among the host's own. */
#include "check.h"

enum { GET, FETCH, PUT, ADD, NOWHERE, NONE, RECEIVE, SEND, REQUESTS };
enum { WORDS = 1 << 15, STEP = WORDS * sizeof(int) };
enum way {
    WAIT, WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, STATUS, STATUSES, WAYS
};

static int source[WORDS], got[WORDS];

static int all_null(MPI_Request *requests) {
    for (int k = 0; k < REQUESTS; k++)
        if (requests[k] != MPI_REQUEST_NULL) return 0;
    return 1;
}

static void complete(enum way way, MPI_Request *requests) {
    MPI_Status statuses[REQUESTS];
    int flag = 0, index, count, indices[REQUESTS], reported = 0;
    for (int k = 0; !all_null(requests); k = (k + 1) % REQUESTS) {
        if (way == WAIT) MPI_Wait(&requests[k], &statuses[k]);
        if (way == WAITALL) MPI_Waitall(REQUESTS, requests, statuses);
        if (way == WAITANY) MPI_Waitany(REQUESTS, requests, &index, statuses), reported++;
        if (way == WAITSOME) MPI_Waitsome(REQUESTS, requests, &count, indices, statuses);
        if (way == TEST) MPI_Test(&requests[k], &flag, MPI_STATUS_IGNORE);
        if (way == TESTALL) MPI_Testall(REQUESTS, requests, &flag, statuses);
        if (way == TESTANY) MPI_Testany(REQUESTS, requests, &index, &flag, statuses);
        if (way == TESTANY) reported += flag;
        if (way == TESTSOME) MPI_Testsome(REQUESTS, requests, &count, indices, MPI_STATUSES_IGNORE);
        if (way == WAITSOME || way == TESTSOME) reported += count;
        if (way < STATUS) continue;
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
        if (way == STATUSES) MPI_Request_get_status_all(REQUESTS, requests, &flag, statuses);
        else
#endif
        MPI_Request_get_status(requests[k], &flag, statuses);
        if (flag && requests[k] != MPI_REQUEST_NULL) MPI_Request_free(&requests[k]);
    }
    if (way == WAITANY || way == WAITSOME || way == TESTANY || way == TESTSOME)
        CHECK_THAT(reported == REQUESTS - 1, "way %d reported %d", way, reported);
    if (way == WAIT || way == WAITALL || way == TESTALL) {
        MPI_Test_cancelled(&statuses[GET], &flag);
        CHECK(!flag && statuses[RECEIVE].MPI_SOURCE == left && statuses[RECEIVE].MPI_TAG == 7);
    }
}

static void mixed(enum way way, MPI_Win win, int *memory) {
    MPI_Request requests[REQUESTS];
    int one = 1, old = -1, message = -1;
    for (int k = 0; k < WORDS; k++) source[k] = way + k, got[k] = -1;
    MPI_Win_lock_all(0, win);
    MPI_Rget(got, WORDS, MPI_INT, right, 0, WORDS, MPI_INT, win, &requests[GET]);
    MPI_Rget_accumulate(&one, 1, MPI_INT, &old, 1, MPI_INT, right, 2 * STEP, 1, MPI_INT, MPI_SUM,
                        win, &requests[FETCH]);
    MPI_Rput(source, WORDS, MPI_INT, right, STEP, WORDS, MPI_INT, win, &requests[PUT]);
    MPI_Raccumulate(&one, 1, MPI_INT, right, 2 * STEP, 1, MPI_INT, MPI_SUM, win, &requests[ADD]);
    MPI_Rget(&one, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &requests[NOWHERE]);
    requests[NONE] = MPI_REQUEST_NULL;
    MPI_Irecv(&message, 1, MPI_INT, left, 7, MPI_COMM_WORLD, &requests[RECEIVE]);
    MPI_Isend(&rank, 1, MPI_INT, right, 7, MPI_COMM_WORLD, &requests[SEND]);
    for (int k = 0; k < REQUESTS; k++) requests[k] = MPI_Request_f2c(MPI_Request_c2f(requests[k]));
    complete(way, requests);
    CHECK_THAT(old == 2 * (int)way && message == left, "way %d", way);
    for (int k = 0; k < WORDS; k++) {
        CHECK_THAT(got[k] == right + k, "way %d", way);
        source[k] = -1;
    }
    MPI_Win_unlock_all(win);
    MPI_Win_fence(0, win);
    for (int k = 0; k < WORDS; k++) CHECK_THAT(memory[WORDS + k] == (int)way + k, "way %d", way);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
}

/* A short put and an accumulate do not wait for an earlier get, which here waits for a lock. */
static void behind_a_get(void) {
    MPI_Request requests[3];
    int *memory, word, one = 1, done;
    MPI_Win win = allocate(3 * sizeof(int), MPI_COMM_WORLD, &memory);
    /* A mapped peer's lock is taken at once, so there the first call would wait. */
    int is_lazy = !strcmp(getenv("FARSIDE_SHARED_MEMORY") ?: "on", "off");
    if (rank == 1 && is_lazy) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Rget(&word, 1, MPI_INT, 1, 0, 1, MPI_INT, win, &requests[0]);
        MPI_Rput(&one, 1, MPI_INT, 1, sizeof(int), 1, MPI_INT, win, &requests[1]);
        MPI_Raccumulate(&one, 1, MPI_INT, 1, 2 * sizeof(int), 1, MPI_INT, MPI_SUM, win,
                        &requests[2]);
        MPI_Testall(2, &requests[1], &done, MPI_STATUSES_IGNORE);
        CHECK(done);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && is_lazy) MPI_Win_unlock(1, win);
    if (rank == 0) MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPI_Win_unlock(1, win);
    MPI_Win_free(&win);
}

/* A request does not wait for operations that are issued between its tests. */
static void tested_in_a_stream(MPI_Win win) {
    MPI_Request request;
    int word = -1, done = 0, issued = 0;
    MPI_Win_lock_all(0, win);
    MPI_Rget(&word, 1, MPI_INT, right, 0, 1, MPI_INT, win, &request);
    while (!done) {
        MPI_Get(&got[issued++ % WORDS], 1, MPI_INT, right, 0, 1, MPI_INT, win);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    CHECK(word == right);
    MPI_Win_unlock_all(win);
}

/* Bursts to two windows and all ranks, whose handles are used again round after round. */
static void bursts(MPI_Win win) {
    enum { BURST = 600 };
    static MPI_Request requests[BURST];
    static MPI_Status statuses[BURST];
    int *memory, done;
    MPI_Win wins[2] = {win, allocate(BURST * sizeof(int), MPI_COMM_WORLD, &memory)};
    for (int k = 0; k < BURST; k++) memory[k] = rank + k;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int k = 0; k < 2; k++) MPI_Win_lock_all(0, wins[k]);
    for (int round = 0; round < 24; round++) {
        int run = round < 12 ? 50 : 1, way = round % 4;
        for (int k = 0; k < BURST; k++) {
            int target = round % 3 ? k / run % size : right;
            got[k] = -1, source[k] = target + k, statuses[k].MPI_TAG = 7;
            MPI_Rget(&got[k], 1, MPI_INT, target, k * sizeof(int), 1, MPI_INT,
                     wins[k / (3 * run) % 2], &requests[k]);
        }
        int has_statuses = round % 8 != 4;
        if (way == 0) MPI_Waitall(BURST, requests, has_statuses ? statuses : MPI_STATUSES_IGNORE);
        for (done = way != 1; !done;) {
            MPI_Testall(BURST, requests, &done, statuses);
            for (int k = 0; k < BURST; k++) CHECK(done || requests[k] != MPI_REQUEST_NULL);
        }
        for (int k = BURST - 1; k >= 0; k--) {
            int index = k;
            if (way == 2) MPI_Wait(&requests[k], &statuses[k]);
            if (way == 3) MPI_Waitany(BURST, requests, &index, &statuses[k]);
            CHECK_THAT(got[index] == source[index], "round %d", round);
            CHECK(requests[index] == MPI_REQUEST_NULL);
            if (!has_statuses) continue;
            MPI_Test_cancelled(&statuses[k], &done);
            CHECK(!done);
        }
    }
    for (int k = 0; k < 2; k++) MPI_Win_unlock_all(wins[k]);
    MPI_Win_free(&wins[1]);
}

/* A test of all that a message holds up leaves a finished operation's request active. */
static void held_up_by_a_message(MPI_Win win) {
    MPI_Request requests[2];
    int word = -1, done, index;
    MPI_Win_lock_all(0, win);
    MPI_Rget(&word, 1, MPI_INT, right, 0, 1, MPI_INT, win, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 8, MPI_COMM_WORLD, &requests[1]);
    MPI_Win_unlock_all(win);
    MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    CHECK(!done && requests[0] != MPI_REQUEST_NULL);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    CHECK(index == 0 && word == right);
    MPI_Send(NULL, 0, MPI_INT, rank, 8, MPI_COMM_WORLD);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
}

/* One request is freed early, one outlives its epoch, and one its window. */
static void lifetimes(MPI_Win win) {
    MPI_Request requests[3];
    int words[3] = {-1, -1, -1};
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    for (int k = 0; k < 3; k++)
        MPI_Rget(&words[k], 1, MPI_INT, right, k * sizeof(int), 1, MPI_INT, win, &requests[k]);
    MPI_Request_free(&requests[0]);
    MPI_Win_unlock(right, win);
    CHECK(words[0] == right && words[1] == right + 1 && words[2] == right + 2);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Win_free(&win);
    MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
    for (int k = 0; k < 3; k++) CHECK(requests[k] == MPI_REQUEST_NULL);
}

int main(void) {
    int *memory;
    begin();
    MPI_Win win = allocate(3 * STEP, MPI_COMM_WORLD, &memory);
    for (int k = 0; k < WORDS; k++) memory[k] = rank + k;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int way = 0; way < WAYS; way++) mixed(way, win, memory);
    tested_in_a_stream(win);
    behind_a_get();
    bursts(win);
    held_up_by_a_message(win);
    lifetimes(win);
    return end();
}
