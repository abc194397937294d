/* Asks for more processes. */
#include <mpi.h>

int main(int argc, char **argv) {
    MPI_Comm children;
    MPI_Init(&argc, &argv);
    MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    return MPI_Finalize();
}
