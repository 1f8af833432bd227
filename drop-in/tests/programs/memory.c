/* What becomes of the memory of windows and of MPI_Alloc_mem. The arguments name the checks. */
#define _GNU_SOURCE
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { KIB = 1 << 10, MIB = 1 << 20 };
enum flavour { CREATED, ALLOCATED, SHARED, FLAVOURS };
static const long SIZES[] = {64, 48 * KIB, MIB, 40 * MIB};

struct window { MPI_Win win; enum flavour flavour; char *own, *next; };

/* Fails unless this rank maps the next one. */
static struct window open_window(enum flavour flavour, long bytes, MPI_Info info) {
    struct window w = {.flavour = flavour};
    MPI_Aint found;
    int unit;
    if (flavour == CREATED) {
        MPI_Alloc_mem(bytes, info, &w.own);
        MPI_Win_create(w.own, bytes, 1, info, WORLD, &w.win);
    }
    if (flavour == ALLOCATED) MPI_Win_allocate(bytes, 1, info, WORLD, &w.own, &w.win);
    if (flavour == SHARED) MPI_Win_allocate_shared(bytes, 1, info, WORLD, &w.own, &w.win);
    MPI_Win_shared_query(served(w.win), right, &found, &unit, &w.next);
    CHECK(found == bytes);
    return w;
}

static void close_window(struct window w) {
    MPI_Win_free(&w.win);
    if (w.flavour == CREATED) MPI_Free_mem(w.own);
    MPI_Barrier(WORLD);
}

static void fill(struct window w, char value, long bytes) {
    MPI_Win_fence(0, w.win);
    memset(w.own, value, bytes);
    MPI_Win_fence(0, w.win);
}

static long status_mib(const char *key) {
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) kib = atol(line + strlen(key));
    fclose(file);
    CHECK(kib >= 0);
    return kib / KIB;
}

/* A registration cache with two entries: it pins pages in pipes, and hooks libc's munmap. */
static struct { char *volatile address; int pipe[2]; } pins[2];

#ifndef __SANITIZE_ADDRESS__
int munmap(void *start, size_t bytes) {
    for (int i = 0; i < LENGTH(pins); i++)
        if ((uintptr_t)pins[i].address - (uintptr_t)start < bytes) pins[i].address = NULL;
    return syscall(SYS_munmap, start, bytes);
}
#endif

static void pinned_pages(enum flavour flavour, long bytes) {
    struct window w = open_window(flavour, bytes, MPI_INFO_NULL);
    fill(w, 'A', bytes);
    for (int i = 0; i < LENGTH(pins); i++) {
        pins[i].address = (i ? w.next : w.own) + bytes / 2;
        CHECK(!pipe(pins[i].pipe));
        CHECK(vmsplice(pins[i].pipe[1], &(struct iovec){pins[i].address, 1}, 1, 0) == 1);
    }
    close_window(w);
    w = open_window(flavour, bytes, MPI_INFO_NULL);
    fill(w, 'B', bytes);
    for (int i = 0; i < LENGTH(pins); i++) {
        char pinned;
        CHECK(read(pins[i].pipe[0], &pinned, 1) == 1);
        CHECK(!pins[i].address || pinned == *pins[i].address);
        close(pins[i].pipe[0]), close(pins[i].pipe[1]);
    }
    close_window(w);
}

/* The child also frees the memory and allocates more, which must leave the parent's alone. */
static void forked_child(enum flavour flavour, long bytes) {
    struct window w = open_window(flavour, bytes, MPI_INFO_NULL);
    int gate[2], status;
    fill(w, 1, bytes);
    CHECK(!pipe(gate));
    /* A page that the program has protected must not stop the fork. */
    long page = sysconf(_SC_PAGESIZE), guarded = bytes > 4 * page ? page : 0;
    void *guard = (void *)((uintptr_t)(w.own + bytes / 2) & -page);
    CHECK(!mprotect(guard, guarded, PROT_NONE));
    pid_t child = fork();
    CHECK(!mprotect(guard, guarded, PROT_READ | PROT_WRITE));
    if (!child) {
        char go, *more;
        if (read(gate[0], &go, 1) != 1) _exit(99);
        int seen = w.own[bytes / 2] == 1 ? w.own[bytes - 1] : 98;
        w.own[0] = 3;
        if (flavour == CREATED) MPI_Free_mem(w.own);
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &more);
        more[1] = 4;
        _exit(seen);
    }
    w.own[bytes - 1] = 2;
    CHECK(write(gate[1], "x", 1) == 1 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    close(gate[0]), close(gate[1]);
    MPI_Win_fence(0, w.win);
    CHECK(WEXITSTATUS(status) == (flavour == SHARED ? 2 : 1));
    CHECK(w.next[0] == (flavour == SHARED ? 3 : 1) && w.next[1] == 1 && w.next[bytes - 1] == 2);
    close_window(w);
}

static void alignment(enum flavour flavour, long bytes) {
    const char *values[] = {"65536", "2097152", "67108864"};
    for (int i = 0; i < LENGTH(values); i++) {
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpi_minimum_memory_alignment", values[i]);
        MPI_Info_set(info, "alloc_shared_noncontig", "true");
        struct window w = open_window(flavour, bytes, info);
        CHECK(((uintptr_t)w.own | (uintptr_t)w.next) % atol(values[i]) == 0);
        close_window(w);
        MPI_Info_free(&info);
    }
}

/* Takes 512 MiB in pieces, or a thousand pieces, and touches none. The second round reuses. */
static void address_space(enum flavour flavour, long bytes) {
    static struct window windows[1000];
    int count = 512L * MIB / bytes < LENGTH(windows) ? 512L * MIB / bytes : LENGTH(windows);
    long mapped = status_mib("VmSize:"), resident = status_mib("VmRSS:");
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < count; i++) windows[i] = open_window(flavour, bytes, MPI_INFO_NULL);
        for (int i = 0; i < count; i++) close_window(windows[i]);
        CHECK(status_mib("VmRSS:") - resident < 24);
    }
    CHECK(status_mib("VmSize:") - mapped < 192);
}

/* Large blocks come back in one order, however they were freed. Each keeps its neighbour's bytes
 * and its place in a window when it gets huge pages. */
static void reuse(void) {
    enum { BYTES = 3 * MIB };
    char *first[3], *blocks[3];
    struct window kept = open_window(CREATED, MIB, MPI_INFO_NULL);
    fill(kept, 'K', MIB);
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < LENGTH(blocks); i++) {
            MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &blocks[i]);
            memset(blocks[i], round, BYTES);
            if (round == 1) first[i] = blocks[i];
            CHECK(round < 1 || blocks[i] == first[i]);
        }
        for (int i = 0; i < LENGTH(blocks); i++) MPI_Free_mem(blocks[(i + round) % LENGTH(blocks)]);
    }
    CHECK(kept.next[0] == 'K' && kept.next[MIB - 1] == 'K');
    fill(kept, 'L', MIB);
    CHECK(kept.next[0] == 'L' && kept.next[MIB - 1] == 'L');
    close_window(kept);
}

/* A System V segment that is not marked as removed would outlive a job that is killed. */
static void check_that_segments_are_removed(void) {
    char line[512];
    unsigned mode;
    long bytes, creator;
    FILE *file = fopen("/proc/sysvipc/shm", "r");
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "%*d %*d %o %ld %ld", &mode, &bytes, &creator) == 3)
            CHECK(creator != getpid() || bytes < 16 * MIB || mode & SHM_DEST);
    if (file) fclose(file);
}

/* Each of these must end the program under AddressSanitizer. */
static void misuse(const char *how) {
    volatile char *bytes;
    MPI_Alloc_mem(128, MPI_INFO_NULL, &bytes);
    if (!strcmp(how, "overrun")) bytes[128] = 1;
    if (!strcmp(how, "underrun")) bytes[-1] = 1;
    MPI_Free_mem((void *)bytes);
    if (!strcmp(how, "freed")) bytes[0] = 1;
}

int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(enum flavour, long); } checks[] = {
        {"pinned_pages", pinned_pages}, {"forked_child", forked_child},
        {"alignment", alignment},       {"address_space", address_space},
    };
    if (!strcmp(argv[1], "undumpable")) CHECK(!prctl(PR_SET_DUMPABLE, 0));
    begin();
    if (!strcmp(argv[1], "small_files")) CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}));
    if (!strcmp(argv[1], "misuse")) misuse(argv[2]);
    if (!strcmp(argv[1], "reuse")) reuse();
    for (int i = 1; i < argc; i++)
        for (int c = 0; c < LENGTH(checks); c++)
            for (int s = 0; s < LENGTH(SIZES) && !strcmp(argv[i], checks[c].name); s++)
                for (int flavour = 0; flavour < FLAVOURS; flavour++) checks[c].run(flavour, SIZES[s]);
    check_that_segments_are_removed();
    return end();
}
