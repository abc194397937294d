/* Windows: fences, passive locks, post and start, atomics, and shared memory. */
#include "collective.h"

enum { N = 30000 };
static int memory[N], in[N], out[N], next, previous;

static void show_facts(MPI_Win win, void *base) {
    void *found;
    MPI_Aint *bytes;
    int *unit, *flavour, has, count;
    MPI_Group group;
    MPI_Win_get_attr(win, MPI_WIN_BASE, &found, &has);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &has);
    MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &unit, &has);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavour, &has);
    MPI_Win_get_group(win, &group);
    MPI_Group_size(group, &count);
    CHECK(has && (found == base || *bytes == 0));
    say("%ld bytes, unit %d, flavour %d, %d ranks", (long)*bytes, *unit, *flavour, count);
}

static void fences(MPI_Win win) {
    MPI_Datatype gaps = gapped();
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(in, 2, MPI_INT, next, 0, 2, MPI_INT, win);
    MPI_Put(in, 4, MPI_INT, next, 2, 2, gaps, win);
    MPI_Put(in, 1, gaps, rank, 10, 2, MPI_INT, win);
    MPI_Put(in, N - 100, MPI_INT, previous, 100, N - 100, MPI_INT, win);
    MPI_Put(in, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
    MPI_Accumulate(in, 2, gaps, 0, 12, 2, gaps, MPI_SUM, win);
    MPI_Accumulate(in, 2, MPI_INT, 1, 20, 2, MPI_INT, MPI_MAX, win);
    MPI_Win_fence(0, win);
    show("written", memory, 24);
    MPI_Get(blank(out, N), 2, gaps, next, 0, 4, MPI_INT, win);
    MPI_Get(out + 8, 4, MPI_INT, 0, 12, 2, gaps, win);
    MPI_Get(out + 100, N - 100, MPI_INT, next, 100, N - 100, MPI_INT, win);
    MPI_Type_free(&gaps);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    show("read", out, 12);
    say("all: %u %u", digest(memory, sizeof memory), digest(out, sizeof out));
}

static void post_and_start(MPI_Win win) {
    MPI_Group all, origins, targets;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &previous, &origins);
    MPI_Group_incl(all, 1, &next, &targets);
    for (int round = 0; round < 2; round++) {
        MPI_Win_post(origins, 0, win);
        MPI_Win_start(targets, 0, win);
        MPI_Put(in + round, 1, MPI_INT, next, 0, 1, MPI_INT, win);
        MPI_Win_complete(win);
        if (round == 0) MPI_Win_wait(win);
        for (int is_over = round == 0; !is_over;) MPI_Win_test(win, &is_over);
        show("posted", memory, 1);
    }
}

static void locks(void) {
    enum { ROUNDS = 5, LOCKED = 0, TICKETS, WINNER, REPLACED };
    int *counters, value, one = 1, nobody = -1, facts[2] = {0, 0};
    MPI_Win win;
    MPI_Request request;
    MPI_Win_allocate(rank ? 0 : 16, sizeof(int), MPI_INFO_NULL, WORLD, &counters, &win);
    show_facts(win, counters);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        memcpy(counters, (int[]){0, 0, nobody, 7}, 16);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&value, 1, MPI_INT, 0, LOCKED, 1, MPI_INT, win);
        MPI_Win_flush(0, win);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, LOCKED, 1, MPI_INT, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);

    MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &value, MPI_INT, 0, TICKETS, MPI_SUM, win);
        MPI_Win_flush_local(0, win);
        facts[0] += value;
    }
    MPI_Compare_and_swap(&rank, &nobody, &value, MPI_INT, 0, WINNER, win);
    MPI_Win_flush_all(win);
    facts[1] = value == nobody;
    /* All hold the shared lock here. */
    MPI_Allreduce(MPI_IN_PLACE, facts, 2, MPI_INT, MPI_SUM, WORLD);
    show("tickets and winners", facts, 2);
    MPI_Rget(facts, 2, MPI_INT, 0, LOCKED, 2, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    show("counters", facts, 2);
    if (rank == 1) {
        MPI_Get_accumulate(in, 1, MPI_INT, facts, 1, MPI_INT, 0, REPLACED, 1, MPI_INT, MPI_REPLACE, win);
        MPI_Get_accumulate(NULL, 0, MPI_INT, facts + 1, 1, MPI_INT, 0, REPLACED, 1, MPI_INT, MPI_NO_OP, win);
        MPI_Win_flush(0, win);
        show("replaced", facts, 2);
    }
    /* The owner may wait in a loop of atomics on its own part. */
    for (value = 7; rank == 0 && value == 7; MPI_Win_flush(0, win)) {
        MPI_Fetch_and_op(NULL, &value, MPI_INT, 0, REPLACED, MPI_NO_OP, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void shared(void) {
    int *own, *first, *theirs, unit;
    MPI_Aint bytes;
    MPI_Win win;
    MPI_Win_allocate_shared(rank * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &own, &win);
    show_facts(win, own);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    MPI_Win_shared_query(win, size - 1, &bytes, &unit, &theirs);
    say("the last rank has %ld bytes in units of %d, at %d", (long)bytes, unit, (int)(theirs - first));
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    numbered(own, rank);
    MPI_Win_sync(win), MPI_Barrier(WORLD), MPI_Win_sync(win);
    MPI_Accumulate(in, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(1, win), MPI_Barrier(WORLD), MPI_Win_sync(win);
    show("shared", first, size * (size - 1) / 2);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void show_hints(MPI_Win win) {
    const char *keys[] = {"no_locks", "accumulate_ordering", "accumulate_ops", "same_size", "alloc_shared_noncontig", "other"};
    MPI_Info used;
    MPI_Win_get_info(win, &used);
    for (int i = 0, has; i < 6; i++) {
        char value[100] = "";
        MPI_Info_get(used, keys[i], 99, value, &has), say("%s: %d %s", keys[i], has, value);
    }
    MPI_Info_free(&used);
}

static void hints_and_empty_parts(void) {
    void *own, *theirs;
    int unit;
    MPI_Aint bytes;
    MPI_Info hints;
    MPI_Win win;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "alloc_shared_noncontig", "true"), MPI_Info_set(hints, "other", "true");
    MPI_Info_set(hints, "no_locks", "true"), MPI_Info_set(hints, "same_size", "perhaps");
    MPI_Win_allocate_shared(rank % 2 ? 0 : 8, 1, hints, WORLD, &own, &win);
    show_hints(win);
    MPI_Info_delete(hints, "no_locks");
    MPI_Info_set(hints, "accumulate_ordering", "waw,rar"), MPI_Info_set(hints, "accumulate_ops", "same_op");
    MPI_Win_set_info(win, hints);
    show_hints(win);
    for (int other = 0; other < size; other++) {
        MPI_Win_shared_query(win, other, &bytes, &unit, &theirs);
        say("rank %d has %ld bytes; null: %d %d", other, (long)bytes, theirs == NULL, own == NULL);
    }
    MPI_Win_free(&win);
}

static void empty_accumulations(MPI_Win win) {
    MPI_Datatype types[4] = {MPI_BYTE, MPI_DOUBLE};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &types[2]);
    MPI_Type_contiguous(0, MPI_INT, &types[3]);
    MPI_Type_commit(&types[2]), MPI_Type_commit(&types[3]);
    MPI_Win_fence(0, win);
    for (int i = 0; i < 4; i++) {
        MPI_Accumulate(NULL, 0, MPI_INT, next, 0, i == 3, types[i], MPI_SUM, win);
        MPI_Get_accumulate(NULL, 0, types[i], NULL, 0, types[i], next, 0, 0, types[i], MPI_BXOR, win);
    }
    MPI_Accumulate(in, 2, MPI_INT, MPI_PROC_NULL, 0, 0, MPI_BYTE, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
}

static void run(void) {
    MPI_Win win;
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    numbered(in, N);
    MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    show_facts(win, memory);
    empty_accumulations(win);
    fences(win);
    post_and_start(win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Put(in, 1, MPI_INT, next, 0, 1, MPI_INT, win)) == MPI_ERR_RMA_SYNC);
    CHECK(class_of(MPI_Win_unlock(next, win)) == MPI_ERR_RMA_SYNC);
    CHECK(class_of(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win)) == MPI_ERR_RANK);
    if (ON_RANKWIRE) {
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
        CHECK(class_of(MPI_Put(in, 2, MPI_INT, next, N - 1, 2, MPI_INT, win)) == MPI_ERR_RMA_RANGE);
        CHECK(class_of(MPI_Get(out, 1, MPI_INT, next, 0, 2, MPI_INT, win)) == MPI_ERR_TRUNCATE);
        CHECK(class_of(MPI_Accumulate(in, 1, MPI_FLOAT, next, 0, 1, MPI_INT, MPI_SUM, win)) == MPI_ERR_TYPE);
        CHECK(class_of(MPI_Win_free(&win)) == MPI_ERR_RMA_SYNC);
        MPI_Win_unlock(next, win);
        void *base;
        MPI_Win huge;
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        CHECK(class_of(MPI_Win_allocate_shared(1L << 50, 1, MPI_INFO_NULL, WORLD, &base, &huge)) == MPI_ERR_NO_MEM);
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    }
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
    locks();
    shared();
    hints_and_empty_parts();
}
