/* Passes every kind of argument that differs between binary interfaces. It needs only MPI 3.1, and 3 ranks. */
#define THREAD_LEVEL MPI_THREAD_FUNNELED
#include "check.h"

#define WORLD MPI_COMM_WORLD

static void messages(void) {
    int next = (rank + 1) % size, last = (rank + size - 1) % size, got[200], count, flag, index;
    MPI_Request requests[400];
    MPI_Status status, statuses[400];
    for (int i = 0; i < 200; i++) {
        MPI_Irecv(&got[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[i]);
        MPI_Isend(&rank, 1, MPI_INT, next, i, WORLD, &requests[200 + i]);
    }
    MPI_Waitall(400, requests, statuses);
    for (int i = 0; i < 200; i++) {
        CHECK(got[i] == last && statuses[i].MPI_SOURCE == last && statuses[i].MPI_TAG == i);
        CHECK(requests[i] == MPI_REQUEST_NULL && requests[200 + i] == MPI_REQUEST_NULL);
    }
    MPI_Barrier(WORLD);
    status.MPI_ERROR = 12345;
    MPI_Recv(got, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && count == 0);
    MPI_Waitany(2, requests, &index, &status);
    CHECK(index == MPI_UNDEFINED && status.MPI_SOURCE == MPI_ANY_SOURCE);

    status.MPI_ERROR = 12345;
    MPI_Count elements;
    MPI_Status_set_elements_x(&status, MPI_BYTE, 5000000000);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Get_elements_x(&status, MPI_BYTE, &elements);
    MPI_Test_cancelled(&status, &flag);
    CHECK(elements == 5000000000 && flag && status.MPI_ERROR == 12345);

    MPI_Message message;
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NULL);

    static char room[1000];
    void *detached;
    MPI_Buffer_attach(room, sizeof room);
    MPI_Buffer_detach(&detached, &count);
    CHECK(detached == room && count == sizeof room);
}

static void larger(void *left, void *right, int *count, MPI_Datatype *datatype) {
    CHECK(*datatype == MPI_SHORT);
    for (short *a = left, *b = right, i = 0; i < *count; i++) b[i] = a[i] > b[i] ? a[i] : b[i];
}

static void collectives(void) {
    short value = rank;
    MPI_Op op;
    MPI_Op_create(larger, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_SHORT, op, WORLD);
    MPI_Op_free(&op);
    CHECK(value == size - 1 && op == MPI_OP_NULL);

    /* Only the root's receive type is looked at. */
    int all[3], ones[] = {1, 1, 1}, places[] = {0, 4, 8}, result;
    MPI_Gather(&rank, 1, MPI_INT, all, 1, rank ? (MPI_Datatype)(MPI_Aint)8 : MPI_INT, 0, WORLD);
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT};
    for (int i = 0; i < 3; i++) all[i] = 10 * rank + i;
    MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, all, ones, places, types, WORLD);
    CHECK(all[0] == rank && all[2] == 20 + rank);

    MPI_Comm half, inter, line, graph;
    MPI_Comm_split(WORLD, rank > 0, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank ? 0 : 1, 7, &inter);
    result = rank;
    MPI_Bcast(&result, 1, MPI_INT, rank == 0 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, inter);
    CHECK(result == (rank == 1 ? 1 : 2));
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);

    int periodic = 0, below, above, mine[] = {rank, rank}, theirs[] = {-1, -1}, in, out, weighted;
    MPI_Aint offsets[] = {0, 4};
    MPI_Cart_create(WORLD, 1, &size, &periodic, 0, &line);
    MPI_Cart_shift(line, 0, 1, &below, &above);
    CHECK(below == (rank ? rank - 1 : MPI_PROC_NULL) && above == (rank < 2 ? rank + 1 : MPI_PROC_NULL));
    MPI_Neighbor_alltoallw(mine, ones, offsets, types, theirs, ones, offsets, types, line);
    CHECK(theirs[0] == rank - 1 && theirs[1] == (rank < 2 ? rank + 1 : -1));
    MPI_Topo_test(line, &result);
    CHECK(result == MPI_CART);
    MPI_Comm_compare(line, WORLD, &result);
    CHECK(result == MPI_CONGRUENT);
    int *volatile unweighted = MPI_UNWEIGHTED;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &rank, unweighted, 1, &rank, unweighted, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
    CHECK(in == 1 && out == 1 && !weighted);
    MPI_Comm_free(&graph);
    MPI_Comm_free(&line);
    CHECK(line == MPI_COMM_NULL);
}

static void datatypes(void) {
    int sizes[] = {6, 4}, ways[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE}, grid[] = {3, 1};
    int arguments[] = {2, MPI_DISTRIBUTE_DFLT_DARG}, integers[12], counts[3], combiner;
    MPI_Datatype array, inner[2] = {MPI_CHAR, MPI_CHAR};
    MPI_Type_create_darray(3, rank, 2, sizes, ways, arguments, grid, MPI_ORDER_FORTRAN, MPI_DOUBLE_INT, &array);
    MPI_Type_get_envelope(array, counts, counts + 1, counts + 2, &combiner);
    CHECK(combiner == MPI_COMBINER_DARRAY && counts[0] == 12);
    MPI_Type_get_contents(array, 12, 0, 1, integers, NULL, inner);
    CHECK(!memcmp(integers + 5, ways, sizeof ways) && !memcmp(integers + 7, arguments, sizeof arguments));
    CHECK(integers[11] == MPI_ORDER_FORTRAN && inner[0] == MPI_DOUBLE_INT && inner[1] == MPI_CHAR);

    struct { char name[MPI_MAX_OBJECT_NAME], after; } text = {.after = 7};
    char longer[MPI_MAX_OBJECT_NAME + 20] = {0};
    int length;
    MPI_Type_set_name(array, memset(longer, 'x', sizeof longer - 1));
    MPI_Type_get_name(array, text.name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && strlen(text.name) == (size_t)length && text.after == 7);
    MPI_Type_free(&array);
}

static int deleted, handled;

static int twice(MPI_Comm comm, int key, void *state, void *value, void *copy, int *flag) {
    CHECK(comm == WORLD && state == &deleted);
    *(MPI_Aint *)copy = 2 * (MPI_Aint)value, *flag = 1;
    return MPI_SUCCESS;
}

static int forget(MPI_Comm comm, int key, void *value, void *state) {
    *(int *)state += (MPI_Aint)value;
    return MPI_SUCCESS;
}

static void attributes(void) {
    int doubled, kept, flag, *number;
    void *value;
    MPI_Comm copy;
    MPI_Comm_create_keyval(twice, forget, &doubled, &deleted);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &kept, NULL);
    MPI_Comm_set_attr(WORLD, doubled, (void *)21);
    MPI_Comm_set_attr(WORLD, kept, &rank);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, kept, &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Comm_free(&copy);
    MPI_Comm_delete_attr(WORLD, doubled);
    MPI_Comm_free_keyval(&doubled);
    CHECK(deleted == 63 && doubled == MPI_KEYVAL_INVALID);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &number, &flag);
    CHECK(flag && *number >= 32767);
    MPI_Comm_get_attr(WORLD, MPI_IO, &number, &flag);
    CHECK(flag && *number == MPI_ANY_SOURCE);
}

static void note(MPI_Comm *comm, int *code, ...) {
    CHECK(*comm == WORLD);
    handled = class_of(*code);
}

static void errors(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    CHECK(class_of(MPI_Bcast(&rank, 1, MPI_INT, 99, WORLD)) == MPI_ERR_ROOT && handled == MPI_ERR_ROOT);
    CHECK(class_of(MPI_Send(&rank, 1, MPI_DATATYPE_NULL, 0, 0, WORLD)) == MPI_ERR_TYPE);

    int class, code, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of paper");
    MPI_Error_string(code, text, &length);
    CHECK(class > MPI_ERR_LASTCODE && class_of(code) == class && !strcmp(text, "out of paper"));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
}

static int query(void *state, MPI_Status *status) {
    status->MPI_SOURCE = MPI_PROC_NULL, status->MPI_TAG = *(int *)state;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_DOUBLE, 3);
}

static int release(void *state) { return *(int *)state = MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }

static void generalised_requests(void) {
    int state = 9, count;
    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, &state, &request);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_DOUBLE, &count);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == 9 && count == 3 && state == 0);
}

static void windows(void) {
    int *base, *number, flag;
    MPI_Win win;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &number, &flag);
    CHECK(flag && *number == MPI_WIN_FLAVOR_ALLOCATE);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &number, &flag);
    CHECK(flag && number == base);
    *base = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, win);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Accumulate(&size, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock(0, win);
    MPI_Barrier(WORLD);
    CHECK(*base == (rank ? 0 : 9));
    MPI_Win_free(&win);
}

static void files(void) {
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, found;
    MPI_File file;
    CHECK(class_of(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file)) == MPI_ERR_NO_SUCH_FILE);
    CHECK(MPI_File_open(WORLD, "ranks", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_get_amode(file, &found);
    CHECK(found == mode);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_seek(file, -1, MPI_SEEK_END);
    MPI_File_read(file, &found, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    CHECK(found == 2 && file == MPI_FILE_NULL);
}

static void run(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    messages(), collectives(), datatypes(), attributes(), errors(), generalised_requests(), windows(), files();
    say("%.8s", version);
}
