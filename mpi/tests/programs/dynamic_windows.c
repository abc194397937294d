/* Windows whose memory is attached after they are made. */
#include "check.h"

enum { LONG = 100000 };

static void run(void) {
    static long counters[2], block[LONG], sent[LONG];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, *flavour, is_set;
    long one = 1, before, seen;
    MPI_Aint own[2], (*all)[2] = calloc(size, sizeof own);
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavour, &is_set);
    CHECK(is_set && *flavour == MPI_WIN_FLAVOR_DYNAMIC);
    MPI_Win_attach(win, counters, sizeof counters);
    MPI_Win_attach(win, block, sizeof block);
    MPI_Get_address(counters, &own[0]);
    MPI_Get_address(block, &own[1]);
    MPI_Allgather(own, 2, MPI_AINT, all, 2, MPI_AINT, MPI_COMM_WORLD);

    for (int i = 0; i < LONG; i++) sent[i] = i + rank;
    MPI_Win_fence(0, win);
    MPI_Put(sent, LONG, MPI_LONG, next, all[next][1], LONG, MPI_LONG, win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, all[0][0] + sizeof(long), 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = 0; i < LONG; i++) CHECK(block[i] == i + previous);
    say("counted %ld", counters[1]);

    MPI_Win_detach(win, block);
    MPI_Win_attach(win, block + 10, 10 * sizeof(long));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Fetch_and_op(&one, &before, MPI_LONG, next, all[next][0], MPI_SUM, win);
    MPI_Get(&seen, 1, MPI_LONG, next, all[next][1] + 19 * sizeof(long), 1, MPI_LONG, win);
    MPI_Win_unlock(next, win);
    MPI_Barrier(MPI_COMM_WORLD);
    say("fetched %ld and %ld, and left %ld", before, seen, counters[0]);
    MPI_Win_detach(win, block + 10);
    MPI_Win_detach(win, counters);
    MPI_Win_free(&win);
}
