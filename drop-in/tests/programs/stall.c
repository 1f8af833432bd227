/* Rank 0 waits for a get from rank 1, which holds its own lock for a second. */
#include "check.h"

#include <unistd.h>

int main(void) {
    begin();
    MPI_Win win;
    int own = rank + 7, fetched = 0, index;
    MPI_Request request;
    MPI_Win_create(&own, sizeof own, sizeof own, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_name(served(win), "held");
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Rget(&fetched, 1, MPI_INT, 1, 0, 1, MPI_INT, win, &request);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        CHECK(fetched == 8);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sleep(1);
    }
    MPI_Win_unlock(1, win);
    MPI_Win_free(&win);
    return end();
}
