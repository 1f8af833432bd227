/* Misuse reaches the right handler with the standard's class and a message that names the cause.
 *
 *   errors [fatal]
 */
#include "check.h"

static int calls, last_code;
static MPI_Win last_window;

static void count_call(MPI_Win *win, int *code, ...) {
    calls++, last_code = *code, last_window = *win;
}
static void no_op(void *in, void *out, int *length, MPI_Datatype *type) {
    (void)in, (void)out, (void)length, (void)type;
}
static int refuse(MPI_Win win, int key, void *value, void *refusals) {
    (void)win, (void)key, (void)value;
    return (*(int *)refusals)-- > 0 ? MPI_ERR_OTHER : MPI_SUCCESS;
}

#define FAILS(wanted, words, call)                                                          \
    do {                                                                                    \
        char text[MPI_MAX_ERROR_STRING];                                                    \
        int code = call, class, length;                                                     \
        MPI_Error_class(code, &class);                                                      \
        MPI_Error_string(code, text, &length);                                              \
        CHECK_THAT(class == wanted && strstr(text, words), "class %d: %s", class, text);    \
        CHECK(length == (int)strlen(text));                                                 \
    } while (0)

static void operations(MPI_Win win, int *memory) {
    int words[8] = {1, 1}, old[2];
    MPI_Datatype mixed;
    MPI_Op own;
    MPI_Request request;
    MPI_Op_create(no_op, 1, &own);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4},
                           (MPI_Datatype[]){MPI_INT, MPI_FLOAT}, &mixed);
    MPI_Type_commit(&mixed);

    FAILS(MPI_ERR_RMA_SYNC, "epoch", MPI_Put(words, 1, MPI_INT, right, 0, 1, MPI_INT, win));
    MPI_Win_lock_all(0, win);
    FAILS(MPI_ERR_RANK, "MPI_Put: grid: there is no rank 99",
          MPI_Put(words, 1, MPI_INT, 99, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_RANGE, "12..20", MPI_Put(words, 2, MPI_INT, right, 12, 2, MPI_INT, win));
    FAILS(MPI_ERR_DISP, "-4..0", MPI_Get(words, 1, MPI_INT, right, -4, 1, MPI_INT, win));
    FAILS(MPI_ERR_COUNT, "-1", MPI_Get(words, -1, MPI_INT, right, 0, -1, MPI_INT, win));
    FAILS(MPI_ERR_TRUNCATE, "8 bytes", MPI_Put(words, 2, MPI_INT, right, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_BUFFER, "null", MPI_Put(NULL, 1, MPI_INT, right, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_TYPE, "NULL", MPI_Put(words, 1, MPI_DATATYPE_NULL, right, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_OP, "predefined",
          MPI_Accumulate(words, 1, MPI_INT, right, 0, 1, MPI_INT, own, win));
    FAILS(MPI_ERR_OP, "F32",
          MPI_Accumulate(words, 1, MPI_FLOAT, right, 0, 1, MPI_FLOAT, MPI_BOR, win));
    FAILS(MPI_ERR_TYPE, "one predefined",
          MPI_Accumulate(words, 1, MPI_INT, right, 0, 1, MPI_FLOAT, MPI_SUM, win));
    FAILS(MPI_ERR_TYPE, "one predefined",
          MPI_Accumulate(words, 1, mixed, right, 0, 1, mixed, MPI_SUM, win));
    FAILS(MPI_ERR_TYPE, "predefined", MPI_Fetch_and_op(words, old, mixed, right, 0, MPI_SUM, win));
    FAILS(MPI_ERR_TYPE, "integer",
          MPI_Compare_and_swap(words, words, old, MPI_FLOAT, right, 0, win));
    FAILS(MPI_ERR_RANK, "MPI_Rget", MPI_Rget(words, 1, MPI_INT, -77, 0, 1, MPI_INT, win, &request));
    CHECK(request == MPI_REQUEST_NULL);
    FAILS(MPI_ERR_RMA_SYNC, "grid", MPI_Win_free(&win));
    MPI_Win_unlock_all(win);
    MPI_Win_fence(0, win);
    for (int k = 0; k < 4; k++) CHECK(memory[k] == 0);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Type_free(&mixed);
    MPI_Op_free(&own);
}

static void other_calls(MPI_Win win, int *memory) {
    int key, flag, refusals = 1;
    void *value;
    FAILS(MPI_ERR_RMA_SYNC, "flush", MPI_Win_flush(right, win));
    FAILS(MPI_ERR_RMA_SYNC, "MPI_Win_unlock", MPI_Win_unlock(right, win));
    FAILS(MPI_ERR_RMA_SYNC, "MPI_Win_complete", MPI_Win_complete(win));
    FAILS(MPI_ERR_LOCKTYPE, "77", MPI_Win_lock(77, right, 0, win));
    FAILS(MPI_ERR_ASSERT, "MPI_MODE_", MPI_Win_fence(1 << 20, win));
    FAILS(MPI_ERR_GROUP, "NULL", MPI_Win_post(MPI_GROUP_NULL, 0, win));
    FAILS(MPI_ERR_RMA_FLAVOR, "dynamic", MPI_Win_attach(win, memory, 4));
    FAILS(MPI_ERR_KEYVAL, "key", MPI_Win_get_attr(win, MPI_KEYVAL_INVALID, &value, &flag));
    FAILS(MPI_ERR_KEYVAL, "key", MPI_Win_set_attr(win, MPI_WIN_BASE, NULL));
    FAILS(MPI_ERR_ARG, "null", MPI_Win_get_group(win, NULL));
    FAILS(MPI_ERR_ARG, "handler", MPI_Win_set_errhandler(win, MPI_ERRHANDLER_NULL));
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, refuse, &key, &refusals);
    MPI_Win_set_attr(win, key, NULL);
    FAILS(MPI_ERR_OTHER, "callback", MPI_Win_delete_attr(win, key));
    MPI_Win_get_attr(win, key, &value, &flag);
    CHECK(flag && MPI_Win_delete_attr(win, key) == MPI_SUCCESS);
    MPI_Win_free_keyval(&key);
}

static void dynamic_window(void) {
    int words[4], unit;
    MPI_Aint bytes;
    void *base;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, words, sizeof words);
    FAILS(MPI_ERR_RMA_ATTACH, "overlap", MPI_Win_attach(win, words + 1, 4));
    FAILS(MPI_ERR_RMA_FLAVOR, "dynamic", MPI_Win_shared_query(win, 0, &bytes, &unit, &base));
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    /* Only the target can tell, so a remote one does so at the next synchronisation. */
    int early = MPI_Put(words, 1, MPI_INT, right, 64, 1, MPI_INT, win);
    int late = MPI_Win_unlock(right, win);
    FAILS(MPI_ERR_RMA_RANGE, "not attached", early ? early : late);
    MPI_Win_free(&win);
}

static void group_beyond_the_window(void) {
    void *memory;
    MPI_Group stranger = group_of(right);
    MPI_Win win = allocate(4, MPI_COMM_SELF, &memory);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_GROUP, "member 0", MPI_Win_post(stranger, 0, win));
    FAILS(MPI_ERR_GROUP, "member 0", MPI_Win_start(stranger, 0, win));
    MPI_Win_free(&win);
    MPI_Group_free(&stranger);
}

static void without_a_window(MPI_Win freed) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_WIN, "MPI_WIN_NULL", MPI_Win_fence(0, MPI_WIN_NULL));
    FAILS(MPI_ERR_WIN, "freed", MPI_Win_sync(freed));
    FAILS(MPI_ERR_COMM, "NULL", MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_NULL, &win));
    FAILS(MPI_ERR_DISP, "unit 0", MPI_Win_allocate(4, 0, MPI_INFO_NULL, world, &base, &win));
    FAILS(MPI_ERR_NO_MEM, "allocate", MPI_Alloc_mem((MPI_Aint)1 << 62, MPI_INFO_NULL, &base));
    FAILS(MPI_ERR_BASE, "MPI_Alloc_mem", MPI_Free_mem(&base));
    int result = MPI_Win_allocate(rank == 0 ? -1 : 4, 1, MPI_INFO_NULL, world, &base, &win);
    if (rank == 0) FAILS(MPI_ERR_SIZE, "-1", result);
    else FAILS(MPI_ERR_OTHER, "rank 0", result);
    CHECK(win == MPI_WIN_NULL);
}

static void handlers(MPI_Win win) {
    MPI_Errhandler own, found;
    /* Each reference to a predefined handler is freed too. */
    for (int k = 0; k < 10; k++) {
        MPI_Win_get_errhandler(win, &found);
        CHECK(found == MPI_ERRORS_ARE_FATAL);
        MPI_Errhandler_free(&found);
    }
    MPI_Win_create_errhandler(count_call, &own);
    MPI_Win_set_errhandler(win, own);
    MPI_Errhandler_free(&own);
    CHECK(own == MPI_ERRHANDLER_NULL);
    MPI_Win_get_errhandler(win, &found);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_set_errhandler(win, found);
    MPI_Errhandler_free(&found);
    CHECK(MPI_Win_call_errhandler(win, MPI_ERR_OTHER) == MPI_SUCCESS);
    CHECK(calls == 1 && last_code == MPI_ERR_OTHER && last_window == win);
    int code = MPI_Win_wait(win), class, length;
    CHECK(calls == 2 && code != MPI_SUCCESS && last_code == code);
    /* The program's own error keeps its text. */
    char text[MPI_MAX_ERROR_STRING];
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "the grid is torn");
    MPI_Win_call_errhandler(win, code);
    MPI_Error_string(code, text, &length);
    CHECK(calls == 3 && !strcmp(text, "the grid is torn"));
}

int main(int argc, char **argv) {
    int *memory;
    (void)argv;
    begin();
    MPI_Win win = allocate(16, MPI_COMM_WORLD, &memory), copy = win;
    MPI_Win_set_name(win, "grid");
    if (argc > 1) MPI_Win_lock(MPI_LOCK_SHARED, 99, 0, win);
    handlers(win);
    operations(win, memory);
    other_calls(win, memory);
    dynamic_window();
    group_beyond_the_window();
    MPI_Win_free(&win);
    without_a_window(copy);
    return end();
}
