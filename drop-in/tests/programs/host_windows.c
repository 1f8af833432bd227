/* One rank's reason is enough to leave a window to the host, and every kind of call works on it. */
#include "check.h"
#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int handled, deleted;
static MPI_Win current;

static void handler(MPI_Win *win, int *code, ...) {
    int class;
    MPI_Error_class(*code, &class);
    CHECK(*win == current && class == MPI_ERR_RANK);
    handled++;
}

static int delete(MPI_Win win, int key, void *value, void *state) {
    CHECK(win == current && value == &deleted);
    deleted++;
    return MPI_SUCCESS;
}

/* Uses and frees a window that has `word` at displacement `at` on the right neighbour. */
static void use(MPI_Win win, int *word, MPI_Aint at, int flavor) {
    int got[2] = {-1, -1}, key, found, *seen, *memory, members;
    MPI_Errhandler errhandler;
    MPI_Request requests[2];
    MPI_Group group;
    current = win;
    CHECK(!*hint(win, "farside_version") && MPI_Win_f2c(MPI_Win_c2f(win)) == win);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &seen, &found);
    CHECK(found && *seen == flavor);
    MPI_Win_get_group(win, &group);
    MPI_Group_size(group, &members);
    MPI_Group_free(&group);
    CHECK(members == size);
    MPI_Win_set_name(win, "the host's");

    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, right, at, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(*word == left);

    /* One call completes a request of the host's window and one of Farside's. */
    MPI_Win own = allocate(sizeof(int), MPI_COMM_WORLD, &memory);
    MPI_Win_lock_all(0, win), MPI_Win_lock_all(0, own);
    MPI_Rget(&got[0], 1, MPI_INT, right, at, 1, MPI_INT, win, &requests[0]);
    MPI_Rget(&got[1], 1, MPI_INT, right, 0, 1, MPI_INT, own, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(got[0] == rank && got[1] == 0);

    handled = deleted = 0;
    MPI_Win_create_errhandler(handler, &errhandler);
    MPI_Win_set_errhandler(win, errhandler);
    MPI_Errhandler_free(&errhandler);
    CHECK(MPI_Put(&rank, 1, MPI_INT, 99, at, 1, MPI_INT, win) != MPI_SUCCESS && handled == 1);
    MPI_Win_unlock_all(win), MPI_Win_unlock_all(own);
    MPI_Win_free(&own);

    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, delete, &key, NULL);
    MPI_Win_set_attr(win, key, &deleted);
    MPI_Win_free_keyval(&key);
    if (flavor == MPI_WIN_FLAVOR_DYNAMIC) MPI_Win_detach(win, word);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL && deleted == 1);
}

static MPI_Aint address_on_right(int *word) {
    MPI_Aint address;
    MPI_Get_address(word, &address);
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, left, 0, right, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    return address;
}

/* Lets the program refuse the System V segments that Farside falls back on. */
static int has_no_segments;
int shmget(int key, size_t bytes, int flags) {
    return has_no_segments ? errno = ENOSPC, -1 : syscall(SYS_shmget, key, bytes, flags);
}

int main(int argc, char **argv) {
    static _Alignas(64) int word; /* MPICH 4.0 loses puts to a window that is not aligned. */
    int *memory, *queried, unit;
    MPI_Aint bytes;
    MPI_Info info;
    MPI_Win win;
    begin();
    MPI_Comm world = MPI_COMM_WORLD;
    if (argc > 1 && !strcmp(argv[1], "unshareable")) {
        /* The host makes a file for this window. Farside's one file holds more, and is too long. */
        CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){25 << 20, 25 << 20}));
        has_no_segments = 1;
        MPI_Win_allocate_shared(12 << 20, 1, MPI_INFO_NULL, world, &memory, &win);
        has_no_segments = 0;
        use(win, memory, 0, MPI_WIN_FLAVOR_SHARED);
        return end();
    }
    if (argc > 1 && !strcmp(argv[1], "plain")) {
        MPI_Win_allocate(64, 1, MPI_INFO_NULL, world, &memory, &win);
        MPI_Win_free(&win);
        return end();
    }
    if (argc > 1 && !strcmp(argv[1], "bottom")) {
        MPI_Win_create(MPI_BOTTOM, (MPI_Aint)(&word + 1), 1, MPI_INFO_NULL, world, &win);
        use(win, &word, address_on_right(&word), MPI_WIN_FLAVOR_CREATE);
        return end();
    }
    MPI_Info_create(&info);
    if (rank == 1) MPI_Info_set(info, "farside", "off");

    MPI_Win_create(&word, sizeof word, 1, info, world, &win);
    use(win, &word, 0, MPI_WIN_FLAVOR_CREATE);
    MPI_Win_allocate(64, 1, info, world, &memory, &win);
    use(win, memory, 0, MPI_WIN_FLAVOR_ALLOCATE);
    MPI_Win_allocate_shared(64, 1, info, world, &memory, &win);
    MPI_Win_shared_query(win, rank, &bytes, &unit, &queried);
    CHECK(queried == memory && bytes == 64);
    use(win, memory, 0, MPI_WIN_FLAVOR_SHARED);
    MPI_Win_create_dynamic(info, world, &win);
    MPI_Win_attach(win, &word, sizeof word);
    use(win, &word, address_on_right(&word), MPI_WIN_FLAVOR_DYNAMIC);

    /* A bad argument on one rank outweighs the wish of another. */
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_allocate(rank == 0 ? -1 : 4, 1, info, world, &memory, &win) != MPI_SUCCESS);
    MPI_Info_set(info, "farside", "banana");
    CHECK(MPI_Win_create_dynamic(info, world, &win) == MPI_ERR_INFO_VALUE);
    MPI_Info_free(&info);
    return end();
}
