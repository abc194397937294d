/* Intercommunicators between the first third of the ranks and the rest, and all three forms of a collective. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { MOST = 8, LONG = 300000 };

static int is_low, own, locals, remotes;

static void show(const char *what, const int *values, int count) {
    char text[400] = "";
    for (int i = 0; i < count; i++) sprintf(text + strlen(text), " %d", values[i]);
    say("%s:%s", what, text);
}

static void describe(const char *what, MPI_Comm comm) {
    int facts[4] = {0};
    if (comm == MPI_COMM_NULL) return say("%s: none", what);
    MPI_Comm_test_inter(comm, &facts[0]);
    MPI_Comm_rank(comm, &facts[1]);
    MPI_Comm_size(comm, &facts[2]);
    if (facts[0]) MPI_Comm_remote_size(comm, &facts[3]);
    show(what, facts, 4);
    int all[MOST];
    MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, comm);
    show("  reaches", all, facts[facts[0] ? 3 : 2]);
    MPI_Comm_free(&comm);
}

static void messages(MPI_Comm inter) {
    MPI_Request sends[MOST];
    int from[MOST];
    for (int to = 0; to < remotes; to++) MPI_Isend(&rank, 1, MPI_INT, to, own, inter, &sends[to]);
    for (int i = 0, got; i < remotes; i++) {
        MPI_Status status;
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, inter, &status);
        CHECK(status.MPI_SOURCE == status.MPI_TAG);
        from[status.MPI_SOURCE] = got;
    }
    for (int to = 0; to < remotes; to++) MPI_Wait(&sends[to], MPI_STATUS_IGNORE);
    show("messages", from, remotes);
    CHECK(class_of(MPI_Send(NULL, 0, MPI_INT, remotes, 0, inter)) == MPI_ERR_RANK);
}

static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++) ((int *)right)[i] += 10 * ((int *)left)[i];
}

/* The root is the last rank of one group. */
static void rooted(MPI_Comm inter, int is_here, MPI_Op op) {
    int root = !is_here ? remotes - 1 : own == locals - 1 ? MPI_ROOT : MPI_PROC_NULL;
    int value = rank + 1, all[2 * MOST] = {0}, counts[MOST], at[MOST], result = 0;
    for (int i = 0; i < remotes; i++) counts[i] = 1, at[i] = 2 * (remotes - 1 - i);
    MPI_Reduce(&value, &result, 1, MPI_INT, op, root, inter);
    MPI_Bcast(&result, 1, MPI_INT, root, inter);
    MPI_Gather(&value, 1, MPI_INT, all, 1, MPI_INT, root, inter);
    show("gather", all, remotes);
    MPI_Scatterv(all, counts, at, MPI_INT, &value, 1, MPI_INT, root, inter);
    MPI_Gatherv(&result, 1, MPI_INT, all, counts, at, MPI_INT, root, inter);
    show("gatherv", all, 2 * remotes);
    MPI_Scatter(all, 1, MPI_INT, &result, 1, MPI_INT, root, inter);
    say("scattered %d and %d", value, result);
}

static void unrooted(MPI_Comm inter, MPI_Op op) {
    int in[MOST * MOST], out[MOST * MOST];
    MPI_Request request;
    for (int i = 0; i < MOST * MOST; i++) in[i] = (rank + i) % 7;
    MPI_Iallreduce(in, out, 3, MPI_INT, op, inter, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    show("allreduce", out, 3);
    MPI_Reduce_scatter_block(in, out, remotes, MPI_INT, op, inter);
    show("reduce_scatter", out, remotes);
    MPI_Ialltoall(in, 2, MPI_INT, out, 2, MPI_INT, inter, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    show("alltoall", out, 2 * remotes);
    MPI_Barrier(inter);
}

static void long_sum(MPI_Comm inter) {
    static int in[LONG], out[LONG];
    for (int i = 0; i < LONG; i++) in[i] = i + rank;
    MPI_Allreduce(in, out, LONG, MPI_INT, MPI_SUM, inter);
    for (int i = 0; i < LONG; i++) CHECK(out[i] == out[0] + i * remotes);
    say("long sum %d", out[0]);
}

static void persistent(MPI_Comm comm) {
    int value = 0, sum;
    MPI_Request request;
    MPI_Allreduce_init(&value, &sum, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
    for (value = rank; value < rank + 3; value++) {
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        say("persistent: %d", sum);
    }
    MPI_Request_free(&request);
}

static void derived(MPI_Comm inter) {
    MPI_Comm made;
    MPI_Group local, remote, first;
    MPI_Request request;
    int likeness;
    MPI_Comm_idup(inter, &made, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_compare(inter, made, &likeness);
    CHECK(likeness == MPI_CONGRUENT);
    MPI_Comm_compare(inter, WORLD, &likeness);
    CHECK(likeness == MPI_UNEQUAL);
    describe("duplicate", made);
    MPI_Intercomm_merge(inter, is_low, &made);
    describe("merged", made);
    MPI_Comm_split(inter, own % 2, -own, &made);
    describe("split", made);
    MPI_Comm_group(inter, &local);
    MPI_Comm_remote_group(inter, &remote);
    MPI_Group_incl(local, 1, (int[]){locals - 1}, &first);
    MPI_Comm_create(inter, first, &made);
    describe("created", made);
    MPI_Intercomm_create_from_groups(local, 0, remote, 0, "again", MPI_INFO_NULL, MPI_ERRORS_RETURN, &made);
    describe("from groups", made);
}

static void run(void) {
    MPI_Comm group, inter;
    MPI_Op ordered;
    int boundary = (size + 2) / 3;
    is_low = rank < boundary;
    MPI_Comm_split(WORLD, is_low, 0, &group);
    MPI_Intercomm_create(group, 0, WORLD, is_low ? boundary : 0, 7, &inter);
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    MPI_Comm_rank(inter, &own);
    MPI_Comm_size(inter, &locals);
    MPI_Comm_remote_size(inter, &remotes);
    MPI_Op_create(append, 0, &ordered);
    messages(inter);
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_ARE_FATAL);
    for (int i = 0; i < 4; i++) rooted(inter, is_low == i % 2, i < 2 ? MPI_SUM : ordered);
    unrooted(inter, MPI_MAX);
    unrooted(inter, ordered);
    long_sum(inter);
    persistent(WORLD);
    persistent(inter);
    derived(inter);
    MPI_Comm_disconnect(&inter);
    CHECK(inter == MPI_COMM_NULL);
}
