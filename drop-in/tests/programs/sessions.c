/* Windows work in sessions: alone, or beside the world model, whichever starts or ends first.
 *
 *   sessions STEPS     S and s open and close a session, W and w the world model
 */
#include "check.h"

static void exchange(MPI_Comm comm) {
    int word = -1, got = -1;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Win win;
    find_neighbours(comm);
    MPI_Type_contiguous(1, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, served(win));
    MPI_Rput(&rank, 1, type, right, 0, 1, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(right, win);
    MPI_Rget(&got, 1, MPI_INT, right, 0, 1, type, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(right, win);
    MPI_Win_free(&win);
    MPI_Type_free(&type);
    CHECK(word == left && got == rank);
}

static void exchange_in(MPI_Session session) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    exchange(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
}

int main(int argc, char **argv) {
    MPI_Session sessions[4];
    int open = 0, has_world = 0;
    CHECK(argc == 2);
    for (const char *step = argv[1]; *step; step++) {
        if (*step == 'S') MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &sessions[open++]);
        if (*step == 's') MPI_Session_finalize(&sessions[--open]);
        if (*step == 'W') MPI_Init(NULL, NULL), has_world = 1;
        if (*step == 'w') MPI_Finalize(), has_world = 0;
        if (open) exchange_in(sessions[open - 1]);
        if (has_world) exchange(MPI_COMM_WORLD);
    }
    if (rank == 0) puts("passed");
}
