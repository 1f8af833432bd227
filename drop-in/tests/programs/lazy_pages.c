/* A handler that maps the pages of a window on their first use works while the target computes. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { PAGES = 40 };
static char *memory;
static long page;
static volatile sig_atomic_t mapped;

static void map_page(int number, siginfo_t *fault, void *context) {
    (void)number, (void)context;
    long index = ((char *)fault->si_addr - memory) / page;
    if (index < 0 || index >= PAGES) abort();
    mprotect(memory + index * page, page, PROT_READ | PROT_WRITE);
    mapped++;
}

int main(void) {
    MPI_Win win;
    begin();
    page = sysconf(_SC_PAGESIZE);
    memory = mmap(NULL, PAGES * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = map_page, .sa_flags = SA_SIGINFO}, NULL);
    MPI_Win_create(memory, PAGES * page, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == 1) while (mapped < PAGES) {}
    for (int index = 0; rank == 0 && index < PAGES; index++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, served(win));
        MPI_Put(&index, 1, MPI_INT, 1, index * page, 1, MPI_INT, win);
        MPI_Win_unlock(1, win);
    }
    MPI_Win_free(&win);
    for (int index = 0; rank == 1 && index < PAGES; index++)
        CHECK(*(int *)(memory + index * page) == index);
    return end();
}
