/* Tells Farside that MPI_Finalize is about to run, through MPI's profiling interface. It is in C
 * because the definition must be weak: the program, or the drop-in, may have its own. */
#define _GNU_SOURCE
#include <dlfcn.h>

int PMPI_Finalize(void);

static void (*before_finalize)(void);

void farside_call_before_finalize(void (*callback)(void)) { before_finalize = callback; }

__attribute__((weak)) int MPI_Finalize(void) {
    if (before_finalize) before_finalize();
    /* The next definition may be a profiler's. There is none if MPI is linked statically, or was
     * loaded before the library that holds this code. */
    int (*next)(void) = (int (*)(void))dlsym(RTLD_NEXT, "MPI_Finalize");
    return next ? next() : PMPI_Finalize();
}
