/* Calls for which the installed MPICH is no guide. The variable CASE names one case. */
#include <dlfcn.h>
#include <math.h>
#include <time.h>

#include "collective.h"

#pragma weak MPI_Comm_spawn
#pragma weak PMPI_Open_port
#pragma weak MPI_Isendrecv

static double processor_time_of_messages(void) {
    struct timespec began, ended;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &began);
    for (int i = 0, got; i < 1000; i++) MPI_Sendrecv(&i, 1, MPI_INT, rank, 0, &got, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ended);
    return ended.tv_sec - began.tv_sec + 1e-9 * (ended.tv_nsec - began.tv_nsec);
}

static void freed(void) {
    enum { FREED = 5000 };
    static int rooms[FREED][4];
    MPI_Datatype gaps = gapped();
    double before = processor_time_of_messages();
    for (int i = 0; i < FREED; i++) {
        MPI_Request request;
        MPI_Irecv(rooms[i], 1, i % 2 ? gaps : MPI_2INT, !rank, 1 + i, WORLD, &request);
        MPI_Request_free(&request);
    }
    CHECK(processor_time_of_messages() < 30 * before);
    /* Each is in place once a later message has come. The last ones never match. */
    for (int i = 0; i < 100; i++) {
        MPI_Send((int[]){1, 2}, 2, MPI_INT, !rank, 1 + i, WORLD);
        MPI_Sendrecv(NULL, 0, MPI_INT, !rank, 0, NULL, 0, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(rooms[i][0] == 1 && rooms[i][1 + i % 2] == 2);
    }
}

static void nans(void) {
    static const int constant = 7;
    double value = rank == 0 ? NAN : rank;
    struct { float value; int at; } pair = {value, rank};
    int untouched = 5;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &pair, 1, MPI_FLOAT_INT, MPI_MINLOC, WORLD);
    CHECK(value == 1 && pair.value == 1 && pair.at == 1);
    MPI_Exscan(&constant, &untouched, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(untouched == (rank ? 7 : 5));
    MPI_Exscan(MPI_IN_PLACE, &untouched, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(untouched == 5);
}

static void halves(void) {
    enum { ONE = 0x3c00, TWO = 0x4000, THREE = 0x4200 };
    unsigned short own = rank ? TWO : ONE, sum, most;
    MPI_Allreduce(&own, &sum, 1, MPIX_C_FLOAT16, MPI_SUM, WORLD);
    MPI_Allreduce(&own, &most, 1, MPIX_C_FLOAT16, MPI_MAX, WORLD);
    CHECK(sum == THREE && most == TWO);
}

static void append_digits(void *left, void *right, MPI_Count count, MPI_Datatype type, void *base) {
    CHECK(type == MPI_INT);
    for (int i = 0; i < count; i++) ((int *)right)[i] += ((int *)left)[i] * *(int *)base;
}

static void forget(void *base) { *(int *)base = 0; }

static void note(MPI_Comm comm, int code, void *noted) { *(int *)noted = comm == WORLD ? class_of(code) : -1; }

static void callbacks(void) {
    int (*create_op)(void *, void *, int, void *, MPI_Op *) = dlsym(RTLD_DEFAULT, "MPIX_Op_create_x");
    int (*create_handler)(void *, void *, void *, MPI_Errhandler *) = dlsym(RTLD_DEFAULT, "MPIX_Comm_create_errhandler_x");
    int base = 10, digits = rank + 1, noted = 0;
    MPI_Op op;
    MPI_Request request;
    MPI_Errhandler handler;
    create_op(append_digits, forget, 0, &base, &op);
    MPI_Iallreduce(MPI_IN_PLACE, &digits, 1, MPI_INT, op, WORLD, &request);
    MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(digits == 12 && base == 0);
    create_handler(note, NULL, &noted, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Send(NULL, 0, MPI_INT, size, 0, WORLD);
    CHECK(noted == MPI_ERR_RANK);
}

static void probes(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Close_port("port")) == MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(!dlsym(RTLD_DEFAULT, "MPI_Close_port") && dlsym(RTLD_DEFAULT, "MPI_Isendrecv"));
    /* What is loaded later still links to the missing functions. */
    CHECK(dlopen("libmpichfort.so.12", RTLD_NOW));
}

__attribute__((constructor)) static void probe_before_init(void) {
    if (!strcmp(getenv("CASE"), "probes")) CHECK(!MPI_Comm_spawn && !PMPI_Open_port && MPI_Isendrecv);
}

static void truncated(const char *function) {
    int two[2] = {0}, flag = 0, indices[2];
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    if (rank == 1) MPI_Send(two, 2, MPI_INT, 0, 3, WORLD);
    if (rank == 1) return;
    MPI_Irecv(two, 1, MPI_INT, 1, 3, WORLD, &requests[1]);
    for (;;) {
        if (!strcmp(function, "MPI_Waitall")) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (!strcmp(function, "MPI_Testall")) MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
        if (!strcmp(function, "MPI_Waitsome")) MPI_Waitsome(2, requests, &flag, indices, MPI_STATUSES_IGNORE);
        if (!strcmp(function, "MPI_Testsome")) MPI_Testsome(2, requests, &flag, indices, MPI_STATUSES_IGNORE);
    }
}

static void run(void) {
    const char *name = getenv("CASE");
    if (!strcmp(name, "freed")) freed();
    else if (!strcmp(name, "nans")) nans();
    else if (!strcmp(name, "halves")) halves();
    else if (!strcmp(name, "callbacks")) callbacks();
    else if (!strcmp(name, "probes")) probes();
    else truncated(name);
}
