/* Stands in for an MPI library of the other family: MARKER is a symbol that only those define. */
int MARKER;
