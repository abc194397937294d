// Sends from memory that MPI allocated, and then from new memory that is likely to have its address.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { ALLOCATED = 200000, WINDOW = 300000 };

static void send_often(char *memory, int len, int rank) {
  for (int round = 0; round < 20; round++) {
    memset(memory, rank ? -1 : round, len);
    if (rank == 0) MPI_Send(memory, len, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    else MPI_Recv(memory, len, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (memory[0] != round || memory[len - 1] != round) abort();
  }
}

int main(int argc, char **argv) {
  int rank;
  char *memory;
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int life = 0; life < 3; life++) {
    MPI_Alloc_mem(ALLOCATED, MPI_INFO_NULL, &memory);
    send_often(memory, ALLOCATED, rank);
    MPI_Free_mem(memory);
  }
  MPI_Win_allocate(WINDOW, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
  send_often(memory, WINDOW, rank);
  MPI_Win_free(&window);
  return MPI_Finalize();
}
