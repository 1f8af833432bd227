/* Spawned processes get Farside and their arguments, and share a window with their parents.
 *
 *   spawn [multiple | bare]     the last makes no window, and shows whether the host can spawn
 */
#include "check.h"
#include <libgen.h>

static void share_window(MPI_Comm inter, int is_child) {
    MPI_Comm all;
    int *word;
    MPI_Intercomm_merge(inter, is_child, &all);
    find_neighbours(all);
    MPI_Win win = allocate(sizeof *word, all, &word);
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(*word == left);
    MPI_Win_free(&win);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&inter);
}

int main(int argc, char **argv) {
    MPI_Comm inter;
    begin();
    MPI_Comm_get_parent(&inter);
    if (argc > 1 && !strcmp(argv[1], "bare")) {
        if (inter == MPI_COMM_NULL)
            MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                           MPI_ERRCODES_IGNORE);
        MPI_Barrier(inter);
        MPI_Comm_disconnect(&inter);
        return end();
    }
    if (inter != MPI_COMM_NULL) {
        CHECK(argc == 2 && !strcmp(argv[1], "child") && getenv("FARSIDE_SHARED_MEMORY"));
        share_window(inter, 1);
        return MPI_Finalize();
    }
    char *arguments[] = {"child", NULL}, **lists[] = {arguments, arguments};
    if (argc == 1) {
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "path", dirname(strdup(argv[0])));
        MPI_Comm_spawn(basename(argv[0]), arguments, 1, info, 0, MPI_COMM_WORLD, &inter,
                       MPI_ERRCODES_IGNORE);
        MPI_Info_free(&info);
    } else {
        MPI_Comm_spawn_multiple(2, (char *[]){argv[0], argv[0]}, lists, (int[]){1, 1},
                                (MPI_Info[]){MPI_INFO_NULL, MPI_INFO_NULL}, 0, MPI_COMM_WORLD,
                                &inter, MPI_ERRCODES_IGNORE);
    }
    share_window(inter, 0);
    return end();
}
