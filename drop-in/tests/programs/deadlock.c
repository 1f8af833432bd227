/* Two ranks each hold their own lock and ask for the other's.
 *
 *   deadlock alone      nobody can end the wait, so a call fails
 *   deadlock sleeper    the same with a thread that sleeps until it is woken
 *   deadlock rescuer    a thread of rank 0 unlocks after a while, so no call may fail
 */
#include "check.h"
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static MPI_Win win;
static sem_t woken;

static void *sleeper(void *unused) { return sem_wait(&woken), NULL; }

static void *rescuer(void *unused) {
    if (rank == 0) sleep(3), MPI_Win_unlock(0, win);
    return NULL;
}

int main(int argc, char **argv) {
    int is_alone = !strcmp(argv[1], "alone"), is_rescued = !strcmp(argv[1], "rescuer");
    int provided, *memory, word, length, failures;
    char text[MPI_MAX_ERROR_STRING];
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, is_alone ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    find_neighbours(MPI_COMM_WORLD);
    win = allocate(sizeof word, MPI_COMM_WORLD, &memory);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    sem_init(&woken, 0, 0);
    if (!is_alone) pthread_create(&thread, NULL, is_rescued ? rescuer : sleeper, NULL);

    int code = MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
    if (code == MPI_SUCCESS) {
        code = MPI_Get(&word, 1, MPI_INT, right, 0, 1, MPI_INT, win);
        int unlocked = MPI_Win_unlock(right, win);
        if (code == MPI_SUCCESS) code = unlocked;
    }
    MPI_Error_string(code, text, &length);
    CHECK_THAT(code == MPI_SUCCESS || (code == MPI_ERR_RMA_SYNC && strstr(text, "deadlock")), "%s",
               text);
    if (!is_rescued || rank != 0) MPI_Win_unlock(rank, win);
    sem_post(&woken);
    if (!is_alone) pthread_join(thread, NULL);
    MPI_Allreduce(&(int){code != MPI_SUCCESS}, &failures, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_THAT(failures == !is_rescued, "%d calls failed", failures);
    MPI_Win_free(&win);
    return end();
}
