/* Everything that the host declares. */
#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
