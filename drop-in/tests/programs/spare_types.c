/* Types that are made for one call. Farside hands freed ones out again, which must not show. */
#include "check.h"

enum { EDGE = 40, SHAPES = 700 };
static MPI_Win win;
static int deletions;

static MPI_Datatype tile(int rows, int columns, int first, int order, MPI_Datatype item) {
    MPI_Datatype type;
    MPI_Type_create_subarray(2, (int[]){EDGE, EDGE}, (int[]){rows, columns}, (int[]){0, first}, order, item, &type);
    MPI_Type_commit(&type);
    return type;
}

/* A get through `type` must give what the host packs. */
static MPI_Datatype used(MPI_Datatype type, const int *same_as_target) {
    char got[EDGE * EDGE * sizeof(int)], packed[sizeof got];
    int bytes = 0;
    MPI_Pack(same_as_target, 1, type, packed, sizeof packed, &bytes, MPI_COMM_SELF);
    MPI_Get(got, bytes, MPI_BYTE, right, 0, 1, type, win);
    MPI_Win_flush(right, win);
    CHECK(!memcmp(got, packed, bytes));
    return type;
}

static void free_type(MPI_Datatype type) {
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
}

static int has_name(MPI_Datatype type, const char *wanted) {
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Type_get_name(type, name, &(int){0});
    return !strcmp(name, wanted);
}

static int count_deletion(MPI_Datatype type, int key, void *value, void *state) { return deletions++, MPI_SUCCESS; }

int main(void) {
    int *memory, received[EDGE * EDGE], key, found;
    MPI_Request request;
    MPI_Datatype type, other, outer;
    begin();
    win = allocate(EDGE * EDGE * sizeof(int), MPI_COMM_WORLD, &memory);
    for (int k = 0; k < EDGE * EDGE; k++) memory[k] = k * 7919;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);

    /* More shapes than are kept, each three times running. Neighbours differ in one argument. */
    for (int k = 0; k < 3 * SHAPES; k++) {
        int shape = k / 3, order = shape % 2 ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
        free_type(used(tile(2 + shape / 40, 1 + shape / 8 % 5, shape / 4 % 2, order, shape & 2 ? MPI_INT : MPI_SHORT), memory));
        MPI_Type_vector(1 + shape % 9, 1 + shape % 4, 4 + shape % 7, MPI_INT, &type);
        MPI_Type_commit(&type);
        free_type(used(type, memory));
    }

#define TILE() used(tile(3, 3, 1, MPI_ORDER_C, MPI_INT), memory)
    /* A kept type stays committed, and the host's own would be refused. */
    free_type(TILE()), free_type(TILE());
    MPI_Type_create_subarray(2, (int[]){EDGE, EDGE}, (int[]){3, 3}, (int[]){0, 1}, MPI_ORDER_C, MPI_INT, &type);
    if (!getenv("FARSIDE_WINDOWS")) used(type, memory);
    other = TILE();
    CHECK(type != other);
    free_type(type), free_type(other);

    type = TILE();
    MPI_Type_set_name(type, "old");
    free_type(type);
    CHECK(!has_name(type = TILE(), "old"));

    /* An outer type holds a reference to its inner one, and so does the answer about it. */
    MPI_Type_contiguous(1, type, &outer);
    MPI_Type_get_contents(outer, 1, 0, 1, &(int){0}, NULL, &other);
    free_type(other);
    CHECK((other = TILE()) != type);
    free_type(used(type, memory)), free_type(other);
    free_type(outer);
    MPI_Type_contiguous(1, type = TILE(), &outer);
    free_type(type);
    MPI_Type_commit(&outer);

    type = TILE();
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Type_set_attr(type, key, NULL);
    free_type(type);
    CHECK(deletions == 1);
    free_type(used(outer, memory));

    /* So does a message that is under way. */
    MPI_Irecv(received, 1, type = TILE(), rank, 0, MPI_COMM_WORLD, &request);
    free_type(type);
    MPI_Type_get_attr(type = TILE(), key, &(void *){0}, &found);
    CHECK(!found);
    MPI_Type_set_attr(type, key, NULL);
    free_type(type);
    CHECK(deletions == 2);
    MPI_Send(memory, 9, MPI_INT, rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Type_free_keyval(&key);

    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return end();
}
