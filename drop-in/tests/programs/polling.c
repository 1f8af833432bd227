/* A loop that only polls a mapped window still moves the program's own long message. */
#include "check.h"

int main(void) {
    enum { LONG = 8 << 20 };
    static char message[LONG];
    int *flag, raised = 1, seen = 0;
    MPI_Win win;
    MPI_Request request;
    begin();
    MPI_Win_allocate(sizeof *flag, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &flag, &win);
    *flag = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, served(win));
    if (rank == 0) {
        message[LONG - 1] = 7;
        MPI_Isend(message, LONG, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        while (!seen) {
            MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, 0, MPI_NO_OP, win);
            MPI_Win_flush(0, win);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Recv(message, LONG, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(message[LONG - 1] == 7);
        MPI_Accumulate(&raised, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_REPLACE, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return end();
}
