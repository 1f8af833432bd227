/* A target answers wherever it is, and its wildcard receives never see Farside's messages. */
#include "check.h"

enum place { COMPUTING, RECEIVE, PROBE, WAIT, BARRIER, ALLREDUCE, SYNCHRONOUS_SEND, BROADCAST, PLACES };
static char long_message[1 << 20];

/* Rank 1 leaves `place` only after rank 0 has finished an epoch on it. */
static void stay_in(enum place place, volatile int *word) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    MPI_Status status;
    int message = -1;
    if (place == COMPUTING) while (*word != 1) {}
    if (place == PROBE) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
    if (place == RECEIVE || place == PROBE)
        MPI_Recv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
    if (place == WAIT) {
        MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &request);
        MPI_Wait(&request, &status);
    }
    if (place >= RECEIVE && place <= WAIT) CHECK(message == 0 && status.MPI_TAG == (int)place);
    if (place == SYNCHRONOUS_SEND) MPI_Ssend(&message, 1, MPI_INT, 0, 0, world);
}

int main(void) {
    int word = 0, one = 1, old, found;
    MPI_Win win;
    begin();
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int place = 0; place < PLACES; place++) {
        if (rank == 1) stay_in(place, &word);
        if (rank == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, served(win));
            MPI_Fetch_and_op(&one, &old, MPI_INT, 1, 0, MPI_SUM, win);
            MPI_Win_unlock(1, win);
            CHECK(old == place);
            if (place >= RECEIVE && place <= WAIT)
                MPI_Send(&rank, 1, MPI_INT, 1, place, MPI_COMM_WORLD);
            if (place == SYNCHRONOUS_SEND)
                MPI_Recv(&old, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        if (place == ALLREDUCE) MPI_Allreduce(&one, &old, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (place == BROADCAST) {
            long_message[sizeof long_message - 1] = rank;
            MPI_Bcast(long_message, sizeof long_message, MPI_CHAR, 1, MPI_COMM_WORLD);
            CHECK(long_message[sizeof long_message - 1] == 1);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Win_free(&win);
    return end();
}
