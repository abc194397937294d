/* All ranks accumulate into one rank at once, on both kinds of window and with every kind of kernel. */
#include "collective.h"

#include <stddef.h>

enum { ROUNDS = 12, LONG = 3000 };
struct short_int { short value; int rank; };
struct double_int { double value; int rank; };
struct part {
    long counter, locked;
    double sums[2 * LONG];
    long double wide;
    struct short_int shorts[3];
    struct double_int doubles[3];
};
#define AT(field) offsetof(struct part, field)

static void contend(MPI_Win win, struct part *own) {
    static double terms[LONG], column[LONG];
    MPI_Datatype alternate;
    MPI_Type_vector(LONG, 1, 2, MPI_DOUBLE, &alternate);
    MPI_Type_commit(&alternate);
    for (int i = 0; i < LONG; i++) terms[i] = i;
    memset(own, 0, sizeof *own);
    MPI_Win_fence(0, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_lock_all(0, win);
    long one = 1, tickets = 0, old, seen = 0, next;
    long double half = 0.5;
    for (int round = 0; round < ROUNDS; round++) {
        struct short_int shorts[3] = {{round + rank, rank}, {round, rank}, {-1, rank}};
        struct double_int doubles[3] = {{-round - rank, rank}, {-round, rank}, {1, rank}};
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, AT(counter), MPI_SUM, win);
        MPI_Accumulate(terms, LONG, MPI_DOUBLE, 0, AT(sums), 1, alternate, MPI_SUM, win);
        MPI_Accumulate(&half, 1, MPI_LONG_DOUBLE, 0, AT(wide), 1, MPI_LONG_DOUBLE, MPI_SUM, win);
        MPI_Accumulate(shorts, 3, MPI_SHORT_INT, 0, AT(shorts), 3, MPI_SHORT_INT, MPI_MAXLOC, win);
        MPI_Accumulate(doubles, 3, MPI_DOUBLE_INT, 0, AT(doubles), 3, MPI_DOUBLE_INT, MPI_MINLOC, win);
        MPI_Win_flush(0, win);
        tickets += old;
    }
    do {
        old = seen, next = old + 1;
        MPI_Compare_and_swap(&next, &old, &seen, MPI_LONG, 0, AT(locked), win);
        MPI_Win_flush(0, win);
    } while (seen != old);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(tickets == (long)ROUNDS * size * (ROUNDS * size - 1) / 2);
    MPI_Get(column, LONG, MPI_DOUBLE, 0, AT(sums), 1, alternate, win);
    MPI_Win_unlock_all(win);
    for (int i = 0; i < LONG; i++) CHECK(column[i] == (double)i * ROUNDS * size && own->sums[2 * i + 1] == 0);
    MPI_Win_fence(0, win);
    say("%ld %ld %Lg", own->counter, own->locked, own->wide);
    for (int i = 0; i < 3; i++)
        say("%d at %d, %g at %d", own->shorts[i].value, own->shorts[i].rank, own->doubles[i].value, own->doubles[i].rank);
    MPI_Type_free(&alternate);
    MPI_Win_free(&win);
}

/* Sums of a few numbers take a shorter way than those with gaps, and the two must not lose each other's. */
static void mix_short_sums(void) {
    enum { TIMES = 200 };
    struct numbers { int ints[2]; long longs[2]; double doubles[2]; } *own, terms = {{1, -2}, {-3, 1L << 40}, {0.5, -0.25}};
    MPI_Datatype both;
    MPI_Win win;
    MPI_Type_contiguous(2, MPI_LONG, &both);
    MPI_Type_commit(&both);
    MPI_Win_allocate(sizeof *own, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win);
    memset(own, 0, sizeof *own);
    MPI_Win_fence(0, win);
    for (int time = 0; time < TIMES; time++) {
        MPI_Accumulate(terms.ints, 2, MPI_INT, 0, 0, 2, MPI_INT, MPI_SUM, win);
        MPI_Accumulate(terms.longs, 2, MPI_LONG, 0, 2, 2, MPI_LONG, MPI_SUM, win);
        MPI_Accumulate(terms.longs, 2, MPI_LONG, 0, 2, 1, both, MPI_SUM, win);
        MPI_Accumulate(terms.doubles, 2, MPI_DOUBLE, 0, 6, 2, MPI_DOUBLE, MPI_SUM, win);
    }
    MPI_Win_fence(0, win);
    long times = rank == 0 ? TIMES * size : 0;
    for (int i = 0; i < 2; i++) {
        CHECK(own->ints[i] == times * terms.ints[i] && own->longs[i] == 2 * times * terms.longs[i]);
        CHECK(own->doubles[i] == times * terms.doubles[i]);
    }
    if (ON_RANKWIRE) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        CHECK(class_of(MPI_Accumulate(terms.doubles, 2, MPI_DOUBLE, 0, 8, 2, MPI_DOUBLE, MPI_SUM, win)) == MPI_ERR_RMA_RANGE);
        CHECK(class_of(MPI_Fetch_and_op(terms.ints, terms.ints + 1, MPI_INT, 0, -1, MPI_SUM, win)) == MPI_ERR_DISP);
        CHECK(class_of(MPI_Fetch_and_op(terms.ints, terms.ints + 1, MPI_INT, size, 0, MPI_SUM, win)) == MPI_ERR_RANK);
        CHECK(class_of(MPI_Win_flush(0, win)) == MPI_ERR_RMA_SYNC);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK(class_of(MPI_Accumulate(terms.ints, 2, MPI_INT, 0, 0, 2, MPI_INT, MPI_SUM, win)) == MPI_ERR_RMA_SYNC);
    }
    MPI_Type_free(&both);
    MPI_Win_free(&win);
}

static void run(void) {
    static struct part created;
    struct part *allocated;
    MPI_Win win;
    MPI_Win_create(&created, sizeof created, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    contend(win, &created);
    MPI_Win_allocate(sizeof *allocated, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
    contend(win, allocated);
    mix_short_sums();
}
