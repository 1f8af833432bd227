/* No accumulate writes the bytes between and after the members of a pair, in the target or in the
 * result. Each buffer has padding of its own colour. */
#include "check.h"
#include <stddef.h>

enum { MOST = 40000, LARGEST = 32, TARGET = 0x11, OPERAND = 0x22, RESULT = 0x33 };
enum way { ACCUMULATE, FETCH_AND_OP, GET_ACCUMULATE, DERIVED_TARGET, DERIVED_RESULT };
static char *memory, operands[MOST * LARGEST], results[MOST * LARGEST], wanted[MOST * LARGEST];
static MPI_Win win;

struct pair {
    MPI_Datatype type;
    const char *name;
    int extent;
    void (*set)(void *pair, int value, int index);
};

/* The value is copied from static memory, so that even the unused bytes of a long double agree. */
#define SETTER(name, Value)                                             \
    typedef struct { Value value; int index; } name##_pair;             \
    static void name(void *pair, int value, int index) {                \
        static const Value VALUES[] = {0, 1, 2};                        \
        memcpy(pair, &VALUES[value], sizeof(Value));                    \
        memcpy((char *)pair + offsetof(name##_pair, index), &index, sizeof index); \
    }
SETTER(of_short, short)
SETTER(of_long, long)
SETTER(of_double, double)
SETTER(of_long_double, long double)
#define PAIR(type, name) {type, #type, sizeof(name##_pair), name}

static void fill(struct pair pair, char *buffer, int count, int colour, int value) {
    memset(buffer, colour, count * pair.extent);
    for (int at = 0; at < count; at++) pair.set(buffer + at * pair.extent, value, value + at);
}

/* The target starts with the value 1, the operand is 2, and the target must end with `outcome`. */
static void check(struct pair pair, MPI_Op op, int outcome, enum way way, int count) {
    MPI_Datatype type = pair.type, half, all;
    MPI_Type_contiguous(count / 2, type, &half);
    MPI_Type_create_struct(3, (int[]){1, count % 2, 1},
                           (MPI_Aint[]){0, count / 2 * pair.extent, (count + 1) / 2 * pair.extent},
                           (MPI_Datatype[]){half, type, half}, &all);
    MPI_Type_commit(&all);
    fill(pair, memory, count, TARGET, 1);
    fill(pair, operands, count, OPERAND, 2);
    fill(pair, results, count, RESULT, 0);
    MPI_Win_fence(0, win);
    if (way == ACCUMULATE) MPI_Accumulate(operands, count, type, right, 0, count, type, op, win);
    for (int at = 0; way == FETCH_AND_OP && at < count * pair.extent; at += pair.extent)
        MPI_Fetch_and_op(operands + at, results + at, type, right, at, op, win);
    if (way == GET_ACCUMULATE)
        MPI_Get_accumulate(operands, count, type, results, count, type, right, 0, count, type, op, win);
    if (way == DERIVED_TARGET)
        MPI_Get_accumulate(operands, 1, all, results, count, type, right, 0, 1, all, op, win);
    if (way == DERIVED_RESULT)
        MPI_Get_accumulate(operands, count, type, results, 1, all, right, 0, count, type, op, win);
    MPI_Win_fence(0, win);
    fill(pair, wanted, count, TARGET, outcome);
    CHECK_THAT(!memcmp(memory, wanted, count * pair.extent), "%d %s, way %d", count, pair.name, way);
    fill(pair, wanted, count, RESULT, way != ACCUMULATE);
    CHECK_THAT(!memcmp(results, wanted, count * pair.extent), "%d %s, way %d", count, pair.name, way);
    MPI_Type_free(&all);
    MPI_Type_free(&half);
}

/* While one rank replaces many pairs, the other never reads half of one. */
static void pairs_stay_whole(void) {
    struct pair pair = PAIR(MPI_SHORT_INT, of_short);
    of_short_pair *seen = (void *)results;
    fill(pair, memory, MOST, TARGET, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < 12; round++) {
        fill(pair, operands, MOST, OPERAND, round % 3);
        MPI_Get_accumulate(operands, MOST, pair.type, seen, MOST, pair.type, 0, 0, MOST, pair.type,
                           rank ? MPI_REPLACE : MPI_NO_OP, win);
        MPI_Win_flush(0, win);
        for (int at = 0; at < MOST; at++) CHECK(seen[at].index == seen[at].value + at);
    }
    MPI_Win_unlock_all(win);
}

int main(void) {
    begin();
    win = allocate(MOST * LARGEST, MPI_COMM_WORLD, &memory);
    pairs_stay_whole();
    MPI_Barrier(MPI_COMM_WORLD);
    struct pair pairs[] = {PAIR(MPI_SHORT_INT, of_short), PAIR(MPI_LONG_INT, of_long),
                           PAIR(MPI_DOUBLE_INT, of_double), PAIR(MPI_LONG_DOUBLE_INT, of_long_double)};
    int counts[] = {1, 7, 600, MOST};
    for (int p = 0; p < LENGTH(pairs); p++)
        for (enum way way = ACCUMULATE; way <= DERIVED_RESULT; way++)
            for (int c = 0; c < LENGTH(counts) - (p > 0 || way == FETCH_AND_OP); c++) {
                check(pairs[p], MPI_REPLACE, 2, way, counts[c]);
                check(pairs[p], MPI_MAXLOC, 2, way, counts[c]);
                check(pairs[p], MPI_MINLOC, 1, way, counts[c]);
                if (way != ACCUMULATE) check(pairs[p], MPI_NO_OP, 1, way, counts[c]);
            }
    MPI_Win_free(&win);
    return end();
}
