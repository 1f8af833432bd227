/* What the test programs share. Each prints "passed" on rank 0, or ends the job. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The standard ABI has other names for these. */
#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
#define MPI_Fint int
#define MPI_Request_c2f MPI_Request_toint
#define MPI_Request_f2c MPI_Request_fromint
#define MPI_Win_c2f MPI_Win_toint
#define MPI_Win_f2c MPI_Win_fromint
#endif

static int rank, size, left, right;

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK_THAT(holds, ...)                                                       \
    do {                                                                             \
        if (holds) break;                                                            \
        fprintf(stderr, "rank %d, %s:%d: %s: ", rank, __FILE__, __LINE__, #holds);   \
        fprintf(stderr, __VA_ARGS__);                                                \
        fputc('\n', stderr);                                                         \
        exit(3);                                                                     \
    } while (0)
#define CHECK(holds) CHECK_THAT(holds, "does not hold")

static inline void find_neighbours(MPI_Comm comm) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
}

static inline void begin(void) {
    MPI_Init(NULL, NULL);
    find_neighbours(MPI_COMM_WORLD);
}

static inline int end(void) {
    MPI_Finalize();
    if (rank == 0) puts("passed");
    return 0;
}

/* The value of a window's hint, or "". */
static inline const char *hint(MPI_Win win, const char *key) {
    static __thread char value[64];
    MPI_Info info;
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return found ? value : "";
}

/* Fails unless Farside serves the window, or with FARSIDE_WINDOWS set, unless the host does. */
static inline MPI_Win served(MPI_Win win) {
    CHECK(!*hint(win, "farside_version") == !!getenv("FARSIDE_WINDOWS"));
    return win;
}

/* A window of zeroed bytes with a displacement unit of 1. */
static inline MPI_Win allocate(MPI_Aint bytes, MPI_Comm comm, void *base) {
    MPI_Win win;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, base, &win);
    memset(*(void **)base, 0, bytes);
    MPI_Barrier(comm);
    return served(win);
}

static inline MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}
