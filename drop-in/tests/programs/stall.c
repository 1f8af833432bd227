/* Rank 0 waits for a get from rank 1, which holds its own lock until rank 0 has reported that.
 * Rank 0's standard error must be the file stderr-0. */
#include "check.h"

static int has_reported(void) {
    char line[1024];
    int found = 0;
    FILE *file = fopen("stderr-0", "r");
    CHECK(file);
    while (!found && fgets(line, sizeof line, file)) found = strstr(line, "MPI_Waitany") != NULL;
    fclose(file);
    return found;
}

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
        MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        CHECK(fetched == 8);
    } else {
        while (!has_reported()) MPI_Win_sync(win);
    }
    MPI_Win_unlock(1, win);
    MPI_Win_free(&win);
    return end();
}
