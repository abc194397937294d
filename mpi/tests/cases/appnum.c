/* Says its rank, its job's size, its program's number and how many arguments it has. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, is_set, *number;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &is_set);
    printf("%d of %d: program %d, %d arguments\n", rank, size, is_set ? *number : -1, argc - 1);
    return MPI_Finalize();
}
