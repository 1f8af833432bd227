/* Below MPI_THREAD_MULTIPLE, the program gets the level that it asks for, none of its functions
 * runs on another thread, and it still answers peers whenever none of them could run. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static pthread_t caller;
static int calls;
static volatile int word;
static MPI_Win win;
static const int one = 1;

static int called(void) {
    CHECK(pthread_equal(pthread_self(), caller));
    calls++;
    return MPI_SUCCESS;
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    called();
    for (int k = 0; k < *count; k++) ((int *)inout)[k] += ((int *)in)[k];
}

static int copy(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep) {
    *keep = 1;
    return called();
}

static int delete_from_comm(MPI_Comm comm, int key, void *value, void *state) { return called(); }

static int delete_from_type(MPI_Datatype type, int key, void *value, void *state) {
    return called();
}

/* Long enough for several of the background thread's naps. */
static void compute(void) { usleep(30000); }

static void add_to_rank_1(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock(1, win);
}

/* Hangs unless rank 1 answers while it makes no call. */
static void answers_while_computing(void) {
    int before = word;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) compute(), add_to_rank_1();
    if (rank == 1) while (word == before) {}
    MPI_Barrier(MPI_COMM_WORLD);
}

static void reductions(void) {
    MPI_Op op;
    MPI_Request request;
    int total, flag = 0;
    MPI_Op_create(add, 1, &op);
    answers_while_computing();

    for (int late = 0; late < 2; late++) {
        if (rank == late) usleep(5000);
        MPI_Iallreduce(&one, &total, 1, MPI_INT, op, MPI_COMM_WORLD, &request);
        compute();
        if (late) MPI_Wait(&request, MPI_STATUS_IGNORE);
        else while (!flag) MPI_Testall(1, &request, &flag, MPI_STATUSES_IGNORE);
        CHECK(total == size);
        answers_while_computing();
    }

    /* A rank that is blocked in the host answers, although its reduction is still active. */
    MPI_Iallreduce(&one, &total, 1, MPI_INT, op, MPI_COMM_WORLD, &request);
    if (rank == 0) compute(), add_to_rank_1();
    MPI_Allreduce(&one, &flag, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Iallreduce(&one, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    answers_while_computing();
    MPI_Wait(&request, MPI_STATUS_IGNORE);

#if MPI_VERSION >= 4
    MPI_Allreduce_init(&one, &total, 1, MPI_INT, op, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    for (int late = 0; late < 2; late++) {
        answers_while_computing();
        if (rank == late) usleep(5000);
        if (late) MPI_Start(&request);
        else MPI_Startall(1, &request);
        compute();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(total == size);
    }
    MPI_Request_free(&request);
#endif
    MPI_Op_free(&op);
}

static void duplication(void) {
    MPI_Comm comm;
    MPI_Request request;
    int key, before = calls;
    MPI_Comm_create_keyval(copy, delete_from_comm, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL);
    if (rank == 0) usleep(5000);
    MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
    compute();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Comm_delete_attr(MPI_COMM_WORLD, key);
    MPI_Comm_free_keyval(&key);
    CHECK(calls == before + 3);
}

/* The last use of a freed datatype and communicator ends while the rank computes. */
static void late_frees(void) {
    int comm_key, type_key, words[3] = {0}, before = calls;
    MPI_Comm comm;
    MPI_Datatype original, type;
    MPI_Request request;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_from_comm, &comm_key, NULL);
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, delete_from_type, &type_key, NULL);
    MPI_Type_vector(2, 1, 2, MPI_INT, &original);
    MPI_Type_set_attr(original, type_key, NULL);
    MPI_Type_dup(original, &type);
    MPI_Type_commit(&type);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_attr(comm, comm_key, NULL);
    answers_while_computing();

    if (rank == 0) usleep(5000), MPI_Send(words, 1, type, 1, 0, comm);
    if (rank == 1) MPI_Irecv(words, 1, type, 0, 0, comm, &request), MPI_Request_free(&request);
    MPI_Type_free(&type), MPI_Type_free(&original), MPI_Comm_free(&comm);
    compute();
    while (calls < before + 3) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    MPI_Comm_free_keyval(&comm_key), MPI_Type_free_keyval(&type_key);
}

/* The host's own calls of a rank overlap with the work of its background thread. */
static void mixed_traffic(void) {
    int before = word;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < 200; round++) {
        int echo = -1;
        if (rank == 0) add_to_rank_1();
        else while (word - before <= round)
            MPI_Sendrecv(&round, 1, MPI_INT, 0, 0, &echo, 1, MPI_INT, 0, 0, MPI_COMM_SELF,
                         MPI_STATUS_IGNORE), usleep(round % 20);
        CHECK(echo == -1 || echo == round);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void *run(void *unused) {
    caller = pthread_self();
    MPI_Win_create((void *)&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    served(win);
    reductions();
    duplication();
    late_frees();
    answers_while_computing();
    mixed_traffic();
    MPI_Win_free(&win);
    return NULL;
}

int main(int argc, char **argv) {
    int required = atoi(argv[1]), provided, queried;
    pthread_t other;
    MPI_Init_thread(NULL, NULL, required, &provided);
    MPI_Query_thread(&queried);
    CHECK(provided == required && queried == required);
    find_neighbours(MPI_COMM_WORLD);
#if defined(OPEN_MPI) || MPICH_NUMVERSION >= 40300000
    /* These hosts have a progress hook, and so do without their locks. */
    Dl_info host;
    dladdr(PMPI_Get_version, &host);
    int (*of_host)(int *) = dlsym(dlopen(host.dli_fname, RTLD_LAZY), "PMPI_Query_thread");
    CHECK(of_host(&queried) == MPI_SUCCESS && queried < MPI_THREAD_MULTIPLE);
#endif
    if (required < MPI_THREAD_SERIALIZED) run(NULL);
    else pthread_create(&other, NULL, run, NULL), pthread_join(other, NULL);
    return end();
}
