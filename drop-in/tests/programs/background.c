/* The background thread starts with the first window that needs it.
 *
 *   background            it has the rank's CPUs and takes no signal, whoever starts it
 *   background refused    the system has no thread to give, and the window's creation says so
 */
#define _GNU_SOURCE
#include "check.h"
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

/* The id of Farside's thread, or zero. */
static int background(void) {
    DIR *tasks = opendir("/proc/self/task");
    int found = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], name[16] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        if (!file) continue;
        if (fgets(name, sizeof name, file) && !strcmp(name, "farside\n")) found = atoi(task->d_name);
        fclose(file);
    }
    closedir(tasks);
    return found;
}

static int blocks(int thread, int signal) {
    char path[64], line[256];
    unsigned long mask = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/status", thread);
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file)) sscanf(line, "SigBlk: %lx", &mask);
    fclose(file);
    return mask >> (signal - 1) & 1;
}

static void use_shared_memory(void) {
    int *memory;
    MPI_Win win;
    MPI_Win_allocate_shared(sizeof rank, sizeof rank, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    *memory = rank;
    MPI_Win_fence(0, served(win));
    CHECK(memory[right - rank] == right);
    MPI_Win_free(&win);
}

static int create(MPI_Win *win) {
    return MPI_Win_create(&left, sizeof left, 1, MPI_INFO_NULL, MPI_COMM_WORLD, win);
}

/* Rust asks for the stack size in this variable, and no system has so much. */
static void be_refused(void) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Win win;
    setenv("RUST_MIN_STACK", "1000000000000000000", 1);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Error_string(create(&win), text, &(int){0});
    CHECK_THAT(strstr(text, "cannot start the background thread"), "%s", text);
    puts("refused"), fflush(stdout);
}

int main(int argc, char **argv) {
    cpu_set_t ranks, one, threads;
    MPI_Win win;
    int thread;
    begin();
    if (argc > 1) return be_refused(), end();
    use_shared_memory();
    CHECK(!background());

    sched_getaffinity(0, sizeof ranks, &ranks);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    create(&win);
    do thread = background();
    while (!thread || sched_getaffinity(thread, sizeof threads, &threads) ||
           !CPU_EQUAL(&threads, &ranks));
    CHECK(blocks(thread, SIGALRM) && !blocks(thread, SIGSEGV) && !blocks(getpid(), SIGALRM));
    MPI_Win_free(&win);
    return end();
}
