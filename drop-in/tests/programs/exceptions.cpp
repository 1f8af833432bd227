// An error handler throws through the drop-in.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include "check.h"

static void raise(MPI_Win *, int *code, ...) { throw *code; }

int main() {
    begin();
    char *base;
    MPI_Win win = allocate(1, MPI_COMM_WORLD, &base);
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(raise, &handler);
    MPI_Win_set_errhandler(win, handler);
    int caught = MPI_SUCCESS;
    try {
        MPI_Win_lock(MPI_LOCK_SHARED, 99, 0, win);
    } catch (int code) {
        caught = code;
    }
    CHECK(caught == MPI_ERR_RANK);
    MPI_Errhandler_free(&handler);
    MPI_Win_free(&win);
    return end();
}
