/* Shows which thread serves puts while their target is in a call that Farside only passes on.
 * Each put goes to a fresh page, and the kernel counts the page faults of each thread. */
#define _GNU_SOURCE
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PAGES = 2048 };

static long faults(int who) {
    struct rusage usage;
    CHECK(getrusage(who, &usage) == 0);
    return usage.ru_minflt;
}

int main(void) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Win win;
    char value = 7;
    int done, page = sysconf(_SC_PAGESIZE), bytes = PAGES * page;
    begin();
    /* With no window, so many idle passes make the hook leave the host's loop. */
    for (int i = 0; i < 20000; i++) MPI_Iprobe(right, 0, world, &done, MPI_STATUS_IGNORE);
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    MPI_Win_create(memory, bytes, page, MPI_INFO_NULL, world, &win);
    if (rank == 0) {
        MPI_Recv(&done, 1, MPI_INT, 1, 0, world, MPI_STATUS_IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, served(win));
        for (int at = 0; at < PAGES; at++) MPI_Put(&value, 1, MPI_CHAR, 1, at, 1, MPI_CHAR, win);
        MPI_Win_unlock(1, win);
        MPI_Send(&rank, 1, MPI_INT, 1, 0, world);
    } else {
        long own = faults(RUSAGE_THREAD), all = faults(RUSAGE_SELF);
        /* One call lets rank 0 begin and waits for it to end. */
        MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &done, 1, MPI_INT, 0, 0, world, MPI_STATUS_IGNORE);
        own = faults(RUSAGE_THREAD) - own, all = faults(RUSAGE_SELF) - all;
        for (int at = 0; at < PAGES; at++) CHECK(memory[at * page] == value);
        CHECK_THAT(own >= PAGES || all - own >= PAGES, "%ld of %ld faults", own, all);
        printf("served by the %s thread\n", own >= PAGES ? "main" : "background");
    }
    MPI_Win_free(&win);
    return end();
}
