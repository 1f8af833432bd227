/* After MPI_Init, a call goes straight to the drop-in, and only what the host has exists. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

/* As mpi4py asks for later functions. No library has both of these. */
extern int MPIX_Barrier_init() __attribute__((weak)), MPIX_Async_start() __attribute__((weak));

static const char *library_of(void *address) {
    Dl_info library;
    return address && dladdr(address, &library) ? library.dli_fname : "";
}

/* Both the loader's earlier answer and its present one. */
static void check_function(const char *name, void *bound, void *host) {
    const int exists = dlsym(host, name) != NULL;
    CHECK_THAT(bound == dlsym(RTLD_DEFAULT, name), "%s is in %s", name, library_of(bound));
    CHECK_THAT(exists ? !!strstr(library_of(bound), "/farside/libfarside_") : !bound, "%s is in %s",
               name, library_of(bound));
}

/* Apart, so that the addresses are loaded after MPI_Init. */
__attribute__((noinline)) static void check_functions(void) {
    void *host = dlopen(library_of(dlsym(RTLD_DEFAULT, "PMPI_Initialized")), RTLD_LAZY);
    check_function("MPI_Put", MPI_Put, host);
    check_function("MPI_Send", MPI_Send, host);
    check_function("MPIX_Barrier_init", MPIX_Barrier_init, host);
    check_function("MPIX_Async_start", MPIX_Async_start, host);
}

int main(void) {
    begin();
    check_functions();
    return end();
}
