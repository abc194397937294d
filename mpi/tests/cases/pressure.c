/* Rank 0 sends faster than rank 1 receives. The argument says how. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { DATA, LAST, LONGEST = 64 << 10 };

static int rank;
static const char *how;
static int data[LONGEST / sizeof(int)];

static long peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

static void send_numbered(int index, int bytes) {
    MPI_Request request;
    data[0] = index;
    if (!strcmp(how, "send")) {
        MPI_Send(data, bytes, MPI_BYTE, 1, DATA, WORLD);
    } else if (!strcmp(how, "sendrecv")) {
        MPI_Sendrecv(data, bytes, MPI_BYTE, 1, DATA, 0, 0, MPI_BYTE, MPI_PROC_NULL, 0, WORLD,
                     MPI_STATUS_IGNORE);
    } else {
        MPI_Isend(data, bytes, MPI_BYTE, 1, DATA, WORLD, &request);
        if (!strcmp(how, "free")) MPI_Request_free(&request);
        if (!strcmp(how, "wait")) MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int done = strcmp(how, "test"); !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
}

static void receive_numbered(int index, int bytes) {
    MPI_Recv(data, bytes, MPI_BYTE, 0, DATA, WORLD, MPI_STATUS_IGNORE);
    if (data[0] != index) MPI_Abort(WORLD, 3);
}

/* The receiver starts late, with a receive for the last message already posted. */
static void late(int count, int bytes) {
    long before = peak_mib();
    MPI_Request last;
    if (rank == 1) MPI_Irecv(0, 0, MPI_BYTE, 0, LAST, WORLD, &last), usleep(300000);
    for (int index = 0; index < count; index++) (rank ? receive_numbered : send_numbered)(index, bytes);
    if (rank == 1) MPI_Wait(&last, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Send(0, 0, MPI_BYTE, 1, LAST, WORLD), printf("%ld\n", peak_mib() - before);
}

/* The receiver takes the last message first, so that to hold the sender back would deadlock. */
static void last_first(int count, int bytes) {
    if (rank == 1) MPI_Recv(0, 0, MPI_BYTE, 0, LAST, WORLD, MPI_STATUS_IGNORE);
    for (int index = 0; index < count; index++) (rank ? receive_numbered : send_numbered)(index, bytes);
    if (rank == 0) MPI_Send(0, 0, MPI_BYTE, 1, LAST, WORLD);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    how = argv[2];
    (strcmp(argv[1], "late") ? last_first : late)(atoi(argv[3]), atoi(argv[4]));
    return MPI_Finalize();
}
