/* The program of `farside --check`: check FARSIDE_LIBRARY [MPI_LIBRARY...]
 * It loads Farside and, unless that brings an MPI library, the first of the others that loads. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    void *farside = count > 1 ? dlopen(words[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    int (*check)(void) = farside ? (int (*)(void))dlsym(farside, "farside_check") : NULL;
    if (!check) {
        fprintf(stderr, "farside: %s\n", count > 1 ? dlerror() : "run farside --check");
        return 1;
    }
    if (dlsym(farside, "PMPI_Initialized")) return check();
    for (int at = 2; at < count; at++)
        if (dlopen(words[at], RTLD_LAZY | RTLD_GLOBAL)) return check();

    fputs("farside: found no MPI library. Add its folder to LD_LIBRARY_PATH, or name it: "
          "farside --check /path/to/libmpi.so\n", stderr);
    for (int at = 2; at < count; at++)
        if (!dlopen(words[at], RTLD_LAZY)) fprintf(stderr, "  %s\n", dlerror());
    return 1;
}
