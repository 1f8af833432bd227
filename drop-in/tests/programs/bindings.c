/* The C half of bindings.F90. */
#include "check.h"

void use_from_c(MPI_Fint *handle, MPI_Fint *fortran_key, MPI_Fint *c_key) {
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Aint *integer;
    void *base;
    int found, length;
    find_neighbours(MPI_COMM_WORLD);
    MPI_Win win = served(MPI_Win_f2c(*handle));
    MPI_Win_get_name(win, name, &length);
    CHECK(!strcmp(name, "from Fortran"));
    MPI_Win_set_name(win, "from C");

    MPI_Win_get_attr(win, *fortran_key, &integer, &found);
    CHECK(found && *integer == (MPI_Aint)1 << 40);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &found);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, c_key, NULL);
    MPI_Win_set_attr(win, *c_key, base);
    MPI_Win_call_errhandler(win, MPI_ERR_OTHER);
}
