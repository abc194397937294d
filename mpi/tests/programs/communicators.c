/* Groups, and every way to make a communicator. */
#include "collective.h"

static MPI_Group all;

static void show_group(const char *name, MPI_Group group) {
    int count, own, ranks[4] = {0, 1, 2, 3}, members[4];
    MPI_Group_size(group, &count);
    MPI_Group_rank(group, &own);
    MPI_Group_translate_ranks(group, count, ranks, all, members);
    say("%s: rank %d of %d, empty %d", name, own, count, group == MPI_GROUP_EMPTY);
    show(name, members, count);
}

/* Uses it, and frees it. */
static void show_comm(const char *name, MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) {
        say("%s: null", name);
        return;
    }
    int count, members[4], likeness, is_inter;
    MPI_Group group;
    MPI_Comm_size(comm, &count);
    MPI_Allgather(&rank, 1, MPI_INT, members, 1, MPI_INT, comm);
    MPI_Comm_compare(comm, WORLD, &likeness);
    MPI_Comm_test_inter(comm, &is_inter);
    say("%s: likeness %d, inter %d", name, likeness, is_inter);
    show(name, members, count);
    MPI_Comm_group(comm, &group);
    MPI_Comm_free(&comm);
    show_group(name, group);
    MPI_Group_free(&group);
    CHECK(comm == MPI_COMM_NULL && group == MPI_GROUP_NULL);
}

static void groups(void) {
    MPI_Group ends, odd, backwards, made;
    MPI_Group_incl(all, 2, (int[]){size - 1, 0}, &ends), show_group("incl", ends);
    MPI_Group_excl(all, 1, (int[]){1}, &made), show_group("excl", made);
    MPI_Group_range_incl(all, 1, (int[][3]){{size - 1, 0, -1}}, &backwards), show_group("range_incl", backwards);
    MPI_Group_range_excl(all, 1, (int[][3]){{0, size - 1, 2}}, &odd), show_group("range_excl", odd);
    MPI_Group_union(ends, odd, &made), show_group("union", made);
    MPI_Group_intersection(backwards, odd, &made), show_group("intersection", made);
    MPI_Group_difference(backwards, ends, &made), show_group("difference", made);
    MPI_Group_incl(all, 0, NULL, &made), show_group("nobody", made);
    MPI_Group_free(&made);

    int results[3];
    MPI_Group_compare(all, all, &results[0]);
    MPI_Group_compare(all, backwards, &results[1]);
    MPI_Group_compare(all, odd, &results[2]);
    show("compare", results, 3);
    MPI_Group_translate_ranks(all, 3, (int[]){0, MPI_PROC_NULL, 1}, odd, results);
    show("translate", results, 3);

    MPI_Comm comm;
    MPI_Comm_create(WORLD, ends, &comm), show_comm("create", comm);
    MPI_Group_difference(backwards, odd, &made);
    MPI_Comm_create(WORLD, rank % 2 ? odd : made, &comm), show_comm("create from two groups", comm);
    MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, &comm), show_comm("create from none", comm);
    if (rank == 0 || rank == size - 1) MPI_Comm_create_group(WORLD, ends, 5, &comm), show_comm("create_group", comm);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state;
    ++*(int *)value;
    return MPI_SUCCESS;
}

static void duplicates(void) {
    MPI_Comm copies[2];
    MPI_Request requests[2];
    int key, deletions = 0, *value, has, got;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, &deletions);
    MPI_Comm_dup(WORLD, &copies[0]);
    MPI_Comm_idup(copies[0], &copies[1], &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Comm_delete_attr(WORLD, key);
    MPI_Comm_get_attr(copies[1], key, &value, &has);
    CHECK(has && value == &deletions);

    const int numbers[2] = {0, 1};
    for (int i = 0; i < 2; i++) MPI_Isend(&numbers[i], 1, MPI_INT, (rank + 1) % size, 0, copies[i], &requests[i]);
    for (int i = 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copies[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
        show_comm("duplicate", copies[i]);
        /* A request outlives its communicator. */
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    say("deletions: %d", deletions);
}

static void a_duplicate_is_set_up_before_it_is_made(void) {
    char text[MPI_MAX_OBJECT_NAME];
    int has;
    MPI_Comm comm;
    MPI_Info hints, used;
    MPI_Request request;
    MPI_Info_create(&hints), MPI_Info_set(hints, "mpi_assert_no_any_tag", "true");
    MPI_Comm_idup_with_info(WORLD, hints, &comm, &request);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(class_of(MPI_Send(NULL, 0, MPI_INT, size, 0, comm)) == MPI_ERR_RANK);
    MPI_Comm_get_info(comm, &used), MPI_Info_get(used, "mpi_assert_no_any_tag", 9, text, &has);
    say("hint: %d %s", has, text);
    MPI_Comm_free(&comm);
}

static void splits_by_hardware(void) {
    MPI_Comm comm;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, MPI_INFO_NULL, &comm), show_comm("no resource", comm);
    MPI_Info_set(hints, "mpi_hw_resource_type", "abacus");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, hints, &comm), show_comm("unknown resource", comm);
    MPI_Info_set(hints, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, -rank, hints, &comm), show_comm("guided", comm);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, hints, &comm), show_comm("unguided", comm);
}

static void run(void) {
    MPI_Comm comm, inner;
    MPI_Comm_group(WORLD, &all);
    groups();
    duplicates();
    a_duplicate_is_set_up_before_it_is_made();
    splits_by_hardware();
    MPI_Comm_split(WORLD, 7, -rank, &comm);
    MPI_Comm_split(comm, rank % 2, 0, &inner), show_comm("split of a split", inner);
    show_comm("split", comm);
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 0, 0, &comm), show_comm("split without 1", comm);
    MPI_Comm_split_type(WORLD, rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, -rank, MPI_INFO_NULL, &comm);
    show_comm("shared", comm);
    MPI_Comm_dup(MPI_COMM_SELF, &comm), show_comm("self", comm);

    MPI_Group made;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Group_incl(all, 1, &size, &made)) == MPI_ERR_RANK);
    if (ON_RANKWIRE) CHECK(class_of(MPI_Group_incl(all, 2, (int[]){1, 1}, &made)) == MPI_ERR_RANK);
    CHECK(class_of(MPI_Group_range_incl(all, 1, (int[][3]){{0, 1, 0}}, &made)) == MPI_ERR_ARG);
    CHECK(class_of(MPI_Barrier(MPI_COMM_NULL)) == MPI_ERR_COMM);
    comm = WORLD;
    CHECK(class_of(MPI_Comm_free(&comm)) == MPI_ERR_COMM);
    MPI_Comm_dup(WORLD, &comm);
    CHECK(class_of(MPI_Bcast(&made, 1, MPI_INT, -5, comm)) == MPI_ERR_ROOT);
}
