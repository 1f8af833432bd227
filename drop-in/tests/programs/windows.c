/* What hangs on a window: attributes, names, groups, hints, handles and shared memory. */
#include "check.h"
#include <unistd.h>

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    return found ? value : NULL;
}

static void predefined_attributes(void) {
    double memory[3];
    MPI_Win win;
    MPI_Win_create(memory, sizeof memory, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CHECK(attribute(served(win), MPI_WIN_BASE) == memory);
    CHECK(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE) == sizeof memory);
    CHECK(*(int *)attribute(win, MPI_WIN_DISP_UNIT) == 8);
    CHECK(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_CREATE);
    CHECK(*(int *)attribute(win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED);
    MPI_Win_free(&win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &win);
    CHECK(attribute(win, MPI_WIN_BASE) == MPI_BOTTOM && !*(MPI_Aint *)attribute(win, MPI_WIN_SIZE));
    CHECK(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_DYNAMIC);
    MPI_Win_free(&win);
}

/* Appends the attribute to the string in `log`, and uses the window meanwhile. */
static int note_deletion(MPI_Win win, int key, void *value, void *log) {
    (void)key;
    CHECK(attribute(win, MPI_WIN_SIZE));
    strcat(log, value);
    return MPI_SUCCESS;
}

static void own_attributes(void) {
    char log[8] = "";
    void *memory;
    int first, second;
    MPI_Win win = allocate(0, MPI_COMM_WORLD, &memory);
    MPI_Win_create_keyval(MPI_WIN_DUP_FN, note_deletion, &first, log);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_deletion, &second, log);
    CHECK(!attribute(win, first));
    MPI_Win_set_attr(win, first, "a");
    MPI_Win_set_attr(win, first, "b");
    CHECK(!strcmp(attribute(win, first), "b") && !strcmp(log, "a"));
    MPI_Win_delete_attr(win, first);
    CHECK(!attribute(win, first) && !strcmp(log, "ab"));
    MPI_Win_set_attr(win, first, "c");
    MPI_Win_set_attr(win, second, "d");
    MPI_Win_free_keyval(&first);
    CHECK(first == MPI_KEYVAL_INVALID);
    MPI_Win_free(&win);
    CHECK(!strcmp(log, "abdc"));
    MPI_Win_free_keyval(&second);
}

static void names_groups_and_handles(void) {
    char name[MPI_MAX_OBJECT_NAME], long_name[2 * MPI_MAX_OBJECT_NAME] = "";
    int length, relation;
    void *memory;
    MPI_Comm backwards;
    MPI_Group ours, theirs;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
    MPI_Comm_group(backwards, &theirs);
    MPI_Win win = allocate(8, backwards, &memory);
    MPI_Comm_free(&backwards);
    for (int round = 0; round < 2; round++) {
        MPI_Win_get_group(win, &ours);
        MPI_Group_compare(ours, theirs, &relation);
        CHECK(relation == MPI_IDENT);
        MPI_Group_free(&ours);
    }
    MPI_Group_free(&theirs);

    /* Groups name processes, whatever their ranks in the window. */
    MPI_Group origin = group_of(left), target = group_of(right);
    MPI_Win_post(origin, 0, win);
    MPI_Win_start(target, 0, win);
    MPI_Put(&rank, 1, MPI_INT, size - 1 - right, 0, 1, MPI_INT, win);
    MPI_Win_complete(win);
    for (int done = 0; !done;) MPI_Win_test(win, &done);
    CHECK(*(int *)memory == left);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);

    MPI_Win_get_name(win, name, &length);
    CHECK(!*name && length == 0);
    MPI_Win_set_name(win, " grid  ");
    MPI_Win_get_name(win, name, &length);
    CHECK(!strcmp(name, " grid") && length == 5);
    MPI_Win_set_name(win, memset(long_name, 'x', sizeof long_name - 1));
    MPI_Win_get_name(win, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && !name[length]);
    MPI_Win_get_name(MPI_WIN_NULL, name, &length);
    CHECK(!strcmp(name, "MPI_WIN_NULL"));

    CHECK(MPI_Win_f2c(MPI_Win_c2f(win)) == win);
    CHECK(MPI_Win_f2c(MPI_Win_c2f(MPI_WIN_NULL)) == MPI_WIN_NULL);
    MPI_Win_free(&win);
}

/* Both windows meet each pair of groups twice, and the next pair takes over its handles. */
static void reused_groups(void) {
    int *words[2];
    MPI_Comm backwards;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
    MPI_Win wins[] = {allocate(4, MPI_COMM_WORLD, &words[0]), allocate(4, backwards, &words[1])};
    for (int distance = 0; distance < 2 * size; distance++) {
        int from = (rank + 2 * size - distance) % size, to = (rank + distance) % size;
        MPI_Group origin = group_of(from), target = group_of(to);
        for (int k = 0; k < 4; k++) {
            MPI_Win win = wins[k % 2];
            int value = 10 * rank + k;
            MPI_Win_post(origin, 0, win);
            MPI_Win_start(target, 0, win);
            MPI_Put(&value, 1, MPI_INT, k % 2 ? size - 1 - to : to, 0, 1, MPI_INT, win);
            MPI_Win_complete(win);
            MPI_Win_wait(win);
            CHECK(*words[k % 2] == 10 * from + k);
        }
        MPI_Group_free(&origin);
        MPI_Group_free(&target);
    }
    for (int k = 0; k < 2; k++) MPI_Win_free(&wins[k]);
    MPI_Comm_free(&backwards);
}

static void hints(void) {
    void *memory, *block;
    MPI_Info info;
    MPI_Win win;
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Info_set(info, "no_such_hint", "1");
    MPI_Win_allocate(10, 1, info, MPI_COMM_WORLD, &memory, &win);
    MPI_Alloc_mem(10, info, &block);
    CHECK((uintptr_t)memory % 65536 == 0 && (uintptr_t)block % 65536 == 0);
    CHECK(!strcmp(hint(win, "accumulate_ordering"), "none") && !*hint(win, "no_such_hint"));
    CHECK(!strcmp(hint(win, "no_locks"), "false"));
    MPI_Info_delete(info, "accumulate_ordering");
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_set_info(win, info);
    CHECK(!strcmp(hint(win, "no_locks"), "true"));
    CHECK(!strcmp(hint(win, "accumulate_ordering"), "none"));
    /* Values that are not in effect are not reported. */
    MPI_Info_set(info, "no_locks", "banana");
    MPI_Info_set(info, "accumulate_ordering", "rar,banana");
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "cuda:device");
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "131072");
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Win_set_info(win, info);
    CHECK(!strcmp(hint(win, "no_locks"), "true"));
    CHECK(!strcmp(hint(win, "accumulate_ordering"), "none"));
    CHECK(!strcmp(hint(win, "mpi_memory_alloc_kinds"), "mpi,system"));
    CHECK(!strcmp(hint(win, "alloc_shared_noncontig"), "false"));
    CHECK(!strcmp(hint(win, "mpi_minimum_memory_alignment"), "65536"));
    MPI_Info_free(&info);
    MPI_Free_mem(block);
    MPI_Win_free(&win);
}

/* Rank r has r words, so the first segment is empty. */
static void shared_segments(void) {
    int *mine, *first, *theirs, unit;
    MPI_Aint bytes;
    MPI_Win win;
    MPI_Win_allocate_shared(rank * sizeof(int), 4, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    for (int k = 0; k < rank; k++) mine[k] = rank;
    MPI_Win_fence(0, served(win));
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == (size > 1 ? 4 : 0));
    for (int owner = 1; owner < size; first += owner++) {
        MPI_Win_shared_query(win, owner, &bytes, &unit, &theirs);
        CHECK(theirs == first && bytes == 4 * owner && unit == 4 && theirs[owner - 1] == owner);
    }
    MPI_Win_free(&win);
}

static void empty_segment_apart(void) {
    void *mine, *queried;
    int unit;
    MPI_Aint bytes;
    MPI_Info info;
    MPI_Win win;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(rank, 1, info, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_shared_query(win, rank, &bytes, &unit, &queried);
    CHECK(queried == mine && bytes == rank && (mine == NULL) == (rank == 0));
    CHECK((uintptr_t)mine % sysconf(_SC_PAGESIZE) == 0);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

/* Blocks that are live together never overlap, whether they are new or reused. */
static void allocated_memory(void) {
    char *blocks[40];
    for (int round = 0; round < 3; round++) {
        for (int k = 0; k < LENGTH(blocks); k++) {
            MPI_Alloc_mem(k * (100 + 7 * round), MPI_INFO_NULL, &blocks[k]);
            memset(blocks[k], k, k * (100 + 7 * round));
        }
        for (int k = 0; k < LENGTH(blocks); k++) {
            for (int at = 0; at < k * (100 + 7 * round); at++) CHECK(blocks[k][at] == k);
            MPI_Free_mem(blocks[k]);
        }
    }
}

/* Libraries clean up in a callback that MPI_Finalize runs. */
static int use_window_late(MPI_Comm comm, int key, void *win, void *state) {
    (void)comm, (void)key, (void)state;
    MPI_Win_lock_all(0, *(MPI_Win *)win);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, *(MPI_Win *)win);
    MPI_Win_unlock_all(*(MPI_Win *)win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(*(int *)attribute(*(MPI_Win *)win, MPI_WIN_BASE) == left);
    return MPI_Win_free(win);
}

int main(void) {
    void *memory;
    int key;
    begin();
    predefined_attributes();
    own_attributes();
    names_groups_and_handles();
    reused_groups();
    hints();
    shared_segments();
    empty_segment_apart();
    allocated_memory();
    MPI_Win late = allocate(4, MPI_COMM_WORLD, &memory);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, use_window_late, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &late);
    allocate(4, MPI_COMM_WORLD, &memory); /* never freed */
    end();
    CHECK(late == MPI_WIN_NULL);
}
