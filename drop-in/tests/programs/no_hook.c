/* A library that hides the hosts' progress hooks from dlsym, as if they had been renamed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

/* Compile it with -O2. The last call must be a jump, because RTLD_NEXT depends on the caller. */
void *dlsym(void *restrict library, const char *restrict name) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    static void *(*real)(void *, const char *);
    for (int at = 0; !real && at < 3; at++) real = dlvsym(RTLD_NEXT, "dlsym", versions[at]);
    if (!strcmp(name, "opal_progress_register") || !strcmp(name, "PMPIX_Async_start")) return NULL;
    return real(library, name);
}
