/* Says whether plain MPI_Init has given MPI_THREAD_MULTIPLE. */
#include "check.h"

int main(void) {
    int level;
    begin();
    MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE) puts("multiple");
    return end();
}
