/* A PMPI tool. One wrapper finds MPI with RTLD_NEXT, as some tools do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int calls;

int MPI_Init(int *argc, char ***argv) { return calls++, PMPI_Init(argc, argv); }

int MPI_Comm_size(MPI_Comm comm, int *size) {
    int (*next)(MPI_Comm, int *) = dlsym(RTLD_NEXT, "PMPI_Comm_size");
    return calls++, next(comm, size);
}

int MPI_Finalize(void) {
    printf("the tool saw %d calls\n", calls);
    return PMPI_Finalize();
}
