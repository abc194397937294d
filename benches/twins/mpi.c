/* The link over MPI. Its default error handler ends the job, so no return value needs a check. */
#include "twin.h"

#include <string.h>

#define WORD MPI_UINT64_T
#define WORLD MPI_COMM_WORLD

/* MPICH's MPI_STATUSES_IGNORE is the address 1, which gcc takes for an array that is too short. */
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;
static request collective;
static int *counts, *offsets;
static MPI_Win window;

const bool link_copies_own_block = true;

void link_open(const char *case_name) {
    /* The other cases spare MPI its locks. */
    int needed = strcmp(case_name, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, provided;
    MPI_Init_thread(NULL, NULL, needed, &provided);
    if (provided < needed) fail("this MPI lacks MPI_THREAD_MULTIPLE");
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    counts = zeroed(ranks, sizeof(int));
    offsets = zeroed(ranks, sizeof(int));
}

void link_close(void) { MPI_Finalize(); }

void send_words(int peer, int tag, word *data, size_t len) { MPI_Send(data, len, WORD, peer, tag, WORLD); }

void recv_words(int peer, int tag, word *data, size_t len) {
    MPI_Recv(data, len, WORD, peer, tag, WORLD, MPI_STATUS_IGNORE);
}

void start_send(int peer, int tag, word *data, size_t len, request *pending) {
    MPI_Isend(data, len, WORD, peer, tag, WORLD, pending);
}

void start_recv(int peer, int tag, word *data, size_t len, request *pending) {
    MPI_Irecv(data, len, WORD, peer, tag, WORLD, pending);
}

bool test(request *pending) {
    int done;
    MPI_Test(pending, &done, MPI_STATUS_IGNORE);
    return done;
}

void wait_all(size_t count, request *pending) { MPI_Waitall(count, pending, no_statuses); }

void cancel(request *pending) {
    MPI_Cancel(pending);
    wait_all(1, pending);
}

void barrier(void) { MPI_Barrier(WORLD); }

void keep_largest(double *values, size_t count) {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX, WORLD);
}

/* Calls the blocking form of a collective or, given a request, the one that only starts. */
#define EITHER(blocking, starting, ...) (pending ? starting(__VA_ARGS__, WORLD, pending) : blocking(__VA_ARGS__, WORLD))

static int call(enum collective kind, word *out, word *in, int block, request *pending) {
    switch (kind) {
    case ALLREDUCE: return EITHER(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, in, block, WORD, MPI_SUM);
    case BROADCAST: return EITHER(MPI_Bcast, MPI_Ibcast, in, block, WORD, 0);
    case ALLGATHER: return EITHER(MPI_Allgather, MPI_Iallgather, out, block, WORD, in, block, WORD);
    case ALLTOALL: return EITHER(MPI_Alltoall, MPI_Ialltoall, out, block, WORD, in, block, WORD);
    case SCATTER: return EITHER(MPI_Scatter, MPI_Iscatter, out, block, WORD, in, block, WORD, 0);
    case GATHER: return EITHER(MPI_Gather, MPI_Igather, out, block, WORD, in, block, WORD, 0);
    case BARRIER: return pending ? MPI_Ibarrier(WORLD, pending) : MPI_Barrier(WORLD);
    default:
        for (int i = 0; i < ranks; i++) counts[i] = block, offsets[i] = i * block;
        return EITHER(MPI_Gatherv, MPI_Igatherv, out, block, WORD, in, counts, offsets, WORD, 0);
    }
}

void run_collective(enum collective kind, word *out, word *in, size_t block) { call(kind, out, in, block, NULL); }

void start_collective(enum collective kind, word *out, word *in, size_t block) { call(kind, out, in, block, &collective); }

void finish_collective(void) { wait_all(1, &collective); }

word *open_window(size_t len) {
    word *memory;
    MPI_Win_allocate(len * sizeof(word), sizeof(word), MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    return memory;
}

void publish_window(void) {
    MPI_Win_sync(window);
    barrier();
}

void read_window(int owner, size_t offset, word *data, size_t len) {
    MPI_Get(data, len, WORD, owner, offset, len, WORD, window);
    MPI_Win_flush_local(owner, window);
}

void close_window(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}
