/* Ways for a rank to exit: the first argument names one, and the second is rank 1's status. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CASE(name) if (!strcmp(way, name))

static const char *way = "";
static int rank, status;

/* The first message to the peer, so that a link has to open. */
static void finish(void) {
    int one = 1, size = 0;
    MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Finalize();
    printf("finished %d\n", size);
}

static void finalize(void) { MPI_Finalize(); }

__attribute__((destructor)) static void destroy(void) { CASE("destructor") finish(); }

static void give_up(int signal) { exit(status); }

static void *give_up_soon(void *nothing) {
    usleep(100000);
    exit(status);
}

static void receive(void) { MPI_Recv(NULL, 0, MPI_INT, !rank, 9, WORLD, MPI_STATUS_IGNORE); }

int main(int argc, char **argv) {
    way = argv[1];
    CASE("early-handler") atexit(finish);
    CASE("early-handler-unmet") atexit(finalize);
    CASE("signal-and-handler") atexit(finalize);
    CASE("crash") printf("before init\n");
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    status = rank == 1 ? atoi(argv[2]) : 0;

    CASE("late-handler") atexit(finish);
    CASE("late-handler-unmet") atexit(finalize);
    if (strstr(way, "unmet") && rank == 0) receive();
    CASE("no-finalize") {
        if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 9, WORLD);
        else receive();
    }
    if (strstr(way, "signal")) {
        signal(SIGALRM, give_up);
        if (rank == 1) ualarm(20000, 0);
        CASE("signal-in-barrier") {
            /* Rank 0 outlasts rank 1, and never joins the barrier. */
            if (rank == 1) MPI_Barrier(WORLD);
            MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
            receive();
            return 0;
        }
        /* Nearly all of this loop's time is spent with the engine locked. */
        for (int found = 0; rank == 1;) MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
        receive();
    }
    CASE("thread") {
        pthread_t thread;
        pthread_create(&thread, NULL, give_up_soon, NULL);
        MPI_Recv(NULL, 0, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CASE("crash") {
        printf("a line\nand half of one");
        MPI_Barrier(WORLD);
        if (rank == 1) raise(SIGKILL);
        pause();
    }
    CASE("results") {
        MPI_Finalize();
        if (rank == 0) sleep(3), printf("results\n");
    }
    return status;
}
