/* Preloaded, this breaks the host's one-sided calls, each in its own way. Farside uses none. */
#include <mpi.h>
#include <signal.h>
#include <unistd.h>

int MPI_Put(const void *data, int count, MPI_Datatype type, int rank, MPI_Aint at, int target_count,
            MPI_Datatype target_type, MPI_Win window) {
    return raise(SIGKILL);
}

int MPI_Accumulate(const void *data, int count, MPI_Datatype type, int rank, MPI_Aint at,
                   int target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win window) {
    return MPI_SUCCESS;
}

int MPI_Get_accumulate(const void *data, int count, MPI_Datatype type, void *old, int old_count,
                       MPI_Datatype old_type, int rank, MPI_Aint at, int target_count,
                       MPI_Datatype target_type, MPI_Op op, MPI_Win window) {
    return MPI_SUCCESS;
}

int MPI_Fetch_and_op(const void *operand, void *old, MPI_Datatype type, int rank, MPI_Aint at,
                     MPI_Op op, MPI_Win window) {
    return MPI_ERR_OP;
}

int MPI_Compare_and_swap(const void *new, const void *expected, void *old, MPI_Datatype type,
                         int rank, MPI_Aint at, MPI_Win window) {
    for (;;) pause();
}
