/* Says how many ranks its job has, and on which library. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int size, len;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_library_version(text, &len);
    printf("one of %d: %.8s\n", size, text);
    return MPI_Finalize();
}
