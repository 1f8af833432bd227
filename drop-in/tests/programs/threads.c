/* Threads share a window and a new datatype, and churn through windows and types of their own. */
#include "check.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 20 };
static MPI_Win shared;
static MPI_Datatype two_apart;
static MPI_Comm comms[THREADS];

static void *work(void *argument) {
    int thread = (int)(intptr_t)argument, ones[2] = {1, 1}, old[2], *memory;
    for (int round = 0; round < ROUNDS; round++) {
        int stride = 1 + (round + thread) % 5, values[2] = {round, rank + 1};
        MPI_Datatype own;
        MPI_Request request;
        MPI_Rget_accumulate(ones, 2, MPI_INT, old, 2, MPI_INT, 0, 0, 1, two_apart, MPI_SUM, shared,
                            &request);
        MPI_Type_vector(2, 1, stride, MPI_INT, &own);
        MPI_Type_commit(&own);
        MPI_Win win = allocate(6 * sizeof(int), comms[thread], &memory);
        MPI_Win_fence(0, win);
        MPI_Put(values, 2, MPI_INT, right, 0, 1, own, win);
        MPI_Type_free(&own);
        MPI_Win_fence(0, win);
        CHECK(memory[0] == round && memory[stride] == left + 1);
        MPI_Win_free(&win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(old[0] >= round && old[1] >= round);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    int provided, *counters;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    find_neighbours(MPI_COMM_WORLD);
    MPI_Type_vector(2, 1, 2, MPI_INT, &two_apart);
    MPI_Type_commit(&two_apart);
    shared = allocate(3 * sizeof(int), MPI_COMM_WORLD, &counters);
    MPI_Win_lock_all(0, shared);
    for (int k = 0; k < THREADS; k++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[k]);
    for (intptr_t k = 0; k < THREADS; k++) pthread_create(&threads[k], NULL, work, (void *)k);
    for (int k = 0; k < THREADS; k++) pthread_join(threads[k], NULL), MPI_Comm_free(&comms[k]);
    MPI_Win_unlock_all(shared);
    MPI_Win_fence(0, shared);
    int total = rank == 0 ? size * THREADS * ROUNDS : 0;
    CHECK(counters[0] == total && counters[1] == 0 && counters[2] == total);
    MPI_Win_free(&shared);
    MPI_Type_free(&two_apart);
    return end();
}
