/* Reductions in both forms and in place, with predefined operations and the program's own. */
#include <complex.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>

#include "collective.h"

enum { N = 20000 };
static int in[4 * N], out[4 * N];
static pthread_t main_thread;
static volatile int is_computing;

/* Composes the maps x -> a x + b, which doesn't commute. `a` and `b` are the first and last of four ints. */
static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    CHECK(bytes == 2 * sizeof(int) && pthread_equal(pthread_self(), main_thread) && !is_computing);
    unsigned *f = left, *g = right;
    for (int i = 0; i < *count; i++, f += 4, g += 4) g[3] += g[0] * f[3], g[0] *= f[0];
}

static void report(const char *name, int in_place, int ints) {
    say("%s, %s: %d %u", name, in_place ? "in place" : "apart", out[0], digest(out, ints * sizeof(int)));
}

/* One element covers `ints` ints. */
static void every_shape(int count, MPI_Datatype type, int ints, MPI_Op op, int in_place) {
    int all = count * ints, counts[4] = {count / 2, 0, count / 4, 1};
    const void *from = in_place ? MPI_IN_PLACE : numbered(in, all);
#define OUT (in_place ? numbered(out, all) : blank(out, all))
    COLLECTIVE(Allreduce, Iallreduce, from, OUT, count, type, op, WORLD);
    report("allreduce", in_place, all);
    int root = !in_place;
    COLLECTIVE(Reduce, Ireduce, rank == root ? from : numbered(in, all), rank == root ? OUT : NULL, count, type, op, root, WORLD);
    if (rank == root) report("reduce", in_place, all);
    COLLECTIVE(Scan, Iscan, from, OUT, count, type, op, WORLD);
    report("scan", in_place, all);
    COLLECTIVE(Exscan, Iexscan, from, OUT, count, type, op, WORLD);
    if (rank > 0) report("exscan", in_place, all);
    COLLECTIVE(Reduce_scatter, Ireduce_scatter, from, OUT, counts, type, op, WORLD);
    if (counts[rank] > 0) report("reduce_scatter", in_place, counts[rank] * ints);
    COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, from, OUT, count / size, type, op, WORLD);
    report("reduce_scatter_block", in_place, count / size * ints);
}

/* Locally, since only the arithmetic differs from one type to the next. */
#define ARITHMETIC(c_type, type, ops)                                  \
    for (int i = 0; i < (ops); i++) {                                    \
        c_type a[3] = {(c_type)-3, 0, 100}, b[3] = {5, 6, 7};              \
        MPI_Reduce_local(a, b, 3, type, OPS[i]);                           \
        say(#type " %d: %.21Lg %Lg %Lg", i, (long double)b[0], (long double)b[1], (long double)b[2]); \
    }

#define LOCATED(c_type, type)                                                            \
    for (int i = 0; i < 2; i++) {                                                          \
        struct { c_type value; int at; } a[2] = {{rank % 2, 9 - rank}, {-rank, rank}};       \
        MPI_Allreduce(MPI_IN_PLACE, a, 2, type, i ? MPI_MAXLOC : MPI_MINLOC, WORLD);         \
        say(#type " %d: %g %d %g %d", i, (double)a[0].value, a[0].at, (double)a[1].value, a[1].at); \
    }

#define COMPLEX(c_type, type)                                              \
    for (int i = 0; i < 2; i++) {                                            \
        c_type a = 2 + 3 * I, b = 5 - 7 * I;                                   \
        MPI_Reduce_local(&a, &b, 1, type, OPS[i]);                             \
        say(#type " %d: %Lg %Lg", i, creall(b), cimagl(b));                    \
    }

static void every_type(void) {
    const MPI_Op OPS[] = {MPI_SUM, MPI_PROD, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
    ARITHMETIC(signed char, MPI_SIGNED_CHAR, 8)
    ARITHMETIC(unsigned char, MPI_UNSIGNED_CHAR, 8)
    ARITHMETIC(short, MPI_SHORT, 8)
    ARITHMETIC(uint16_t, MPI_UINT16_T, 8)
    ARITHMETIC(int, MPI_INT, 8)
    ARITHMETIC(unsigned, MPI_UNSIGNED, 8)
    ARITHMETIC(long, MPI_LONG, 8)
    ARITHMETIC(unsigned long long, MPI_UNSIGNED_LONG_LONG, 8)
    ARITHMETIC(float, MPI_FLOAT, 2)
    ARITHMETIC(double, MPI_DOUBLE, 2)
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX)
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX)
    LOCATED(short, MPI_SHORT_INT)
    LOCATED(int, MPI_2INT)
    LOCATED(long, MPI_LONG_INT)
    LOCATED(float, MPI_FLOAT_INT)
    LOCATED(double, MPI_DOUBLE_INT)
#ifdef __x86_64__
    ARITHMETIC(long double, MPI_LONG_DOUBLE, 2)
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
    LOCATED(long double, MPI_LONG_DOUBLE_INT)
#endif
}

static void extremes(void) {
    double real[2] = {rank, -rank};
    long double wide = 1 + rank * 0x1p-60L;
    MPI_Allreduce(MPI_IN_PLACE, real, 2, MPI_DOUBLE, MPI_MIN, WORLD);
    CHECK(real[0] == 0 && real[1] == 1 - size);
#ifdef __x86_64__
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_MAX, WORLD);
    CHECK(wide == 1 + (size - 1) * 0x1p-60L);
#endif
    _Bool any = rank == 1;
    MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_C_BOOL, MPI_LOR, WORLD);
    CHECK(any);
}

/* The operation waits while the program computes, and rank 0 needs no help while 1 is in a receive. */
static void beside_other_work(MPI_Datatype gaps, MPI_Op op) {
    MPI_Request request;
    MPI_Iallreduce(numbered(in, 8), blank(out, 8), 2, gaps, op, WORLD, &request);
    MPI_Op_free(&op);
    CHECK(op == MPI_OP_NULL);
    is_computing = 1;
    nanosleep(&(struct timespec){0, 20000000}, NULL);
    is_computing = 0;
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    show("beside other work", out, 8);
}

static void logic_on_reals(void) {
    struct { float single[3]; double wide[3]; long double widest[3]; } a = {{0, 2, -0.0}, {0, 2, -0.0}, {0, 2, -0.0}},
                                                                       b = {{3, 3, 0}, {3, 3, 0}, {3, 3, 0}};
    MPI_Reduce_local(a.single, b.single, 3, MPI_FLOAT, MPI_LXOR);
    MPI_Reduce_local(a.wide, b.wide, 3, MPI_DOUBLE, MPI_LXOR);
    MPI_Reduce_local(a.widest, b.widest, 3, MPI_LONG_DOUBLE, MPI_LXOR);
    for (int i = 0; i < 3; i++) say("exclusive or: %g %g %Lg", b.single[i], b.wide[i], b.widest[i]);
    MPI_Allreduce(MPI_IN_PLACE, a.wide, 3, MPI_DOUBLE, MPI_LXOR, WORLD);
    say("of all: %g %g %g", a.wide[0], a.wide[1], a.wide[2]);
}

static void run(void) {
    /* Not `gapped`: MPICH 4.0 overruns its scratch in a reduce-scatter where a type ends with a gap. */
    MPI_Datatype gaps;
    MPI_Type_vector(2, 1, 3, MPI_INT, &gaps);
    MPI_Type_commit(&gaps);
    MPI_Op op;
    int commutes[2];
    main_thread = pthread_self();
    MPI_Op_create(compose, 0, &op);
    MPI_Op_commutative(op, &commutes[0]);
    MPI_Op_commutative(MPI_SUM, &commutes[1]);
    show("commutes", commutes, 2);
    MPI_Reduce_local(numbered(in, 8), numbered(out, 9) + 1, 2, gaps, op);
    show("local", out, 9);
    for (nonblocking = 0; nonblocking < 2; nonblocking++) {
        for (int in_place = 0; in_place < 2; in_place++) {
            every_shape(in_place == nonblocking ? 8 : N - 1, MPI_INT, 1, in_place ? MPI_MAX : MPI_SUM, in_place);
            every_shape(in_place == nonblocking ? 8 : N - 1, gaps, 4, op, in_place);
        }
    }
    nonblocking = 0;
    every_shape(N / 3, gaps, 4, op, 0);
    every_type();
    extremes();
    logic_on_reals();
    MPI_Allreduce(in, out, 0, gaps, op, WORLD);
    beside_other_work(gaps, op);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_BXOR, WORLD)) == MPI_ERR_OP);
    CHECK(class_of(MPI_Allreduce(in, out, 1, MPI_INT, MPI_MINLOC, WORLD)) == MPI_ERR_OP);
    if (ON_RANKWIRE) CHECK(MPI_Allreduce(in, out, 1, MPI_INT, rank ? MPI_SUM : MPI_MAX, WORLD) != MPI_SUCCESS);
    CHECK(class_of(MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, WORLD)) == MPI_ERR_OP);
}
