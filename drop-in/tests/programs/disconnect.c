/* Processes that have shared a window and disconnected finalise on their own.
 *
 *   disconnect FILE     a child makes FILE once it has finalised, and its parent waits for that
 */
#include "check.h"
#include <unistd.h>

static void exchange(MPI_Win win, MPI_Comm comm, int *word) {
    find_neighbours(comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_unlock(right, win);
    MPI_Win_fence(0, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(*word == left);
    *word = -1;
    MPI_Barrier(comm);
}

static void share_and_part(MPI_Comm inter, int is_child) {
    MPI_Comm all, spare[2];
    int *word;
    MPI_Intercomm_merge(inter, is_child, &all);
    MPI_Comm_dup(inter, &spare[0]);
    MPI_Comm_dup(inter, &spare[1]);
    /* A window outlives the disconnection of another communicator, and a new one can follow it. */
    MPI_Win win = allocate(sizeof *word, all, &word);
    MPI_Comm_disconnect(&spare[0]);
    exchange(win, all, word);
    MPI_Win_free(&win);
    MPI_Comm_disconnect(&spare[1]);
    win = allocate(sizeof *word, all, &word);
    exchange(win, all, word);
    MPI_Win_free(&win);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&inter);
}

int main(int argc, char **argv) {
    MPI_Comm inter;
    int *word;
    CHECK(argc == 2);
    begin();
    MPI_Comm_get_parent(&inter);
    if (inter != MPI_COMM_NULL) {
        share_and_part(inter, 1);
        MPI_Finalize();
        return fclose(fopen(argv[1], "w"));
    }
    MPI_Win own = allocate(sizeof *word, MPI_COMM_WORLD, &word);
    for (int child = 0; child < 2; child++) {
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                       MPI_ERRCODES_IGNORE);
        share_and_part(inter, 0);
        find_neighbours(MPI_COMM_WORLD);
        while (rank == 0 && unlink(argv[1]) != 0) usleep(1000);
        exchange(own, MPI_COMM_WORLD, word);
    }
    MPI_Win_free(&own);
    return end();
}
