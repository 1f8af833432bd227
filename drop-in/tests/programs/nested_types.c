/* Types with millions of blocks move the right bytes, and take little memory to do so. */
#include "check.h"
#include <stddef.h>
#include <sys/resource.h>

enum { SIDE = 32, RECORDS = SIDE * SIDE * SIDE * SIDE, MOST_KIB = 12 << 10 };
struct record { char tag, unused; short mass, spare; };
static struct record *memory, *mine;
static MPI_Win win;

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static int all(int at) { return at >= 0; }
static int inner(int at) {
    for (int axis = 0; axis < 4; axis++, at /= SIDE)
        if (at % SIDE == 0) return 0;
    return 1;
}
static int even_planes(int at) { return at / SIDE % 2 == 0; }
static int three_of_four(int at) { return at % 4 < 3; }

/* Puts one item of `type`, which must hold the records that are `chosen`. */
static void check(const char *name, MPI_Datatype type, int (*chosen)(int)) {
    MPI_Type_commit(&type);
    memset(memory, 0, RECORDS * sizeof *memory);
    long before = peak_kib();
    MPI_Win_fence(0, win);
    MPI_Put(mine, 1, type, right, 0, 1, type, win);
    MPI_Win_fence(0, win);
    CHECK_THAT(peak_kib() - before < MOST_KIB, "%s took %ld KiB", name, peak_kib() - before);
    for (int at = 0; at < RECORDS; at++) {
        struct record wanted = {0};
        if (chosen(at)) wanted.tag = mine[at].tag, wanted.mass = mine[at].mass;
        CHECK_THAT(!memcmp(&memory[at], &wanted, sizeof wanted), "%s, record %d", name, at);
    }
    MPI_Type_free(&type);
}

int main(void) {
    MPI_Datatype members, record, row, type;
    begin();
    win = allocate(RECORDS * sizeof *memory, MPI_COMM_WORLD, &memory);
    mine = malloc(RECORDS * sizeof *mine);
    for (int at = 0; at < RECORDS; at++) mine[at] = (struct record){1 + at % 99, 7, at % 30011, 7};
    MPI_Win_fence(0, win);
    /* The first use of the neighbour's pages counts as memory too. */
    MPI_Put(mine, RECORDS * 3, MPI_SHORT, right, 0, RECORDS * 3, MPI_SHORT, win);
    MPI_Win_fence(0, win);

    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct record, mass)},
                           (MPI_Datatype[]){MPI_CHAR, MPI_SHORT}, &members);
    MPI_Type_create_resized(members, 0, sizeof *mine, &record);
    MPI_Type_contiguous(RECORDS, record, &type);
    check("an array", type, all);

    MPI_Type_vector(SIDE * SIDE / 4, 3, 4, record, &row);
    MPI_Type_create_hvector(SIDE * SIDE, 1, SIDE * SIDE * sizeof *mine, row, &type);
    check("a vector of vectors", type, three_of_four);

    int sides[] = {SIDE, SIDE, SIDE, SIDE}, fewer[] = {SIDE - 1, SIDE - 1, SIDE - 1, SIDE - 1};
    MPI_Type_create_subarray(4, sides, fewer, (int[]){1, 1, 1, 1}, MPI_ORDER_C, record, &type);
    check("a subarray", type, inner);

    int cyclic = MPI_DISTRIBUTE_CYCLIC, block = MPI_DISTRIBUTE_BLOCK, any = MPI_DISTRIBUTE_DFLT_DARG;
    MPI_Type_create_darray(2, 0, 4, sides, (int[]){block, block, cyclic, block},
                           (int[]){any, any, any, any}, (int[]){1, 1, 2, 1}, MPI_ORDER_C, record,
                           &type);
    check("a darray", type, even_planes);

    MPI_Type_free(&row);
    MPI_Type_free(&record);
    MPI_Type_free(&members);
    MPI_Win_free(&win);
    free(mine);
    return end();
}
