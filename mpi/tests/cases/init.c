/* Needs no header, so that it can be linked to any MPI. */
#include <stdio.h>

int MPI_Init(int *, char ***), MPI_Finalize(void);

int main(void) {
    MPI_Init(NULL, NULL);
    puts("started");
    return MPI_Finalize();
}
