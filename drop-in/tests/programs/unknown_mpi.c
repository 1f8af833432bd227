/* With LIBRARY defined, an MPI library that Farside does not know. Without, a program on it. */
int MPI_Init(int *, char ***), MPI_Put(int, int, int, int, int, int, int, int);

#ifdef LIBRARY
int PMPI_Initialized(int *flag) { return *flag = 0; }
int MPI_Init(int *count, char ***words) { return *count + (*words)[1][0]; }
int MPI_Put(int a, int b, int c, int d, int e, int f, int g, int h) {
    return ((((((a * 10 + b) * 10 + c) * 10 + d) * 10 + e) * 10 + f) * 10 + g) * 10 + h;
}
#else
#include <stdio.h>

int main(int count, char **words) {
    const int put = MPI_Put(1, 2, 3, 4, 5, 6, 7, 8);
    printf("%d %d\n", put, MPI_Init(&count, &words));
    return 0;
}
#endif
