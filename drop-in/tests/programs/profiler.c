/* A profiler in a shared library, which reports how often it has seen some calls. */
#include <mpi.h>
#include <stdio.h>

static int inits, locks, adds, waits, sends, tests;

int MPI_Init(int *argc, char ***argv) { return inits++, PMPI_Init(argc, argv); }

int MPI_Win_lock(int kind, int rank, int modes, MPI_Win win) {
    return locks++, PMPI_Win_lock(kind, rank, modes, win);
}

int MPI_Fetch_and_op(const void *operand, void *old, MPI_Datatype type, int rank, MPI_Aint at,
                     MPI_Op op, MPI_Win win) {
    return adds++, PMPI_Fetch_and_op(operand, old, type, rank, at, op, win);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    return waits++, PMPI_Wait(request, status);
}

int MPI_Send(const void *from, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm) {
    return sends++, PMPI_Send(from, count, type, rank, tag, comm);
}

/* Only Farside makes this call. */
int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status) {
    return tests++, PMPI_Test(request, flag, status);
}

int MPI_Finalize(void) {
    printf("%d init, %d locks, %d adds, %d waits, %d sends, %d tests\n", inits, locks, adds, waits,
           sends, tests);
    return PMPI_Finalize();
}
