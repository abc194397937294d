/* What the installed MPICH lacks, or gets wrong. The variable CASE names one case, for two ranks. */
#include <dlfcn.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
/* A function that the header may not have. */
#define LATER(name) ((int (*)())dlsym(RTLD_DEFAULT, #name))

static void persistent(void) {
    int value = 0, sum, all[2], from_other;
    MPI_Comm ring;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Dist_graph_create_adjacent(WORLD, 1, (int[]){!rank}, &value, 1, (int[]){!rank}, &value, MPI_INFO_NULL, 0, &ring);
    MPI_Allreduce_init(&value, &sum, 1, MPI_INT, MPI_SUM, ring, MPI_INFO_NULL, &requests[0]);
    MPI_Allgather_init(&value, 1, MPI_INT, all, 1, MPI_INT, ring, MPI_INFO_NULL, &requests[1]);
    MPI_Neighbor_alltoall_init(&value, 1, MPI_INT, &from_other, 1, MPI_INT, ring, MPI_INFO_NULL, &requests[2]);
    MPI_Comm_free(&ring);
    for (int round = 0; round < 3; round++) {
        value = 10 * round + rank;
        for (int i = 0; i < 3; i++) MPI_Start(&requests[(rank + i) % 3]);
        MPI_Waitall(3, requests, statuses);
        CHECK(sum == 20 * round + 1 && all[0] == 10 * round && all[1] == all[0] + 1 && from_other == all[!rank]);
    }
}

/* The receiver starts before the sender exists, and is then in another call. An unused pair comes first. */
static void partitions(void) {
    enum { HALF = 1 << 20 };
    static char bytes[2 * HALF];
    MPI_Request unused, request;
    if (rank == 1) {
        MPI_Precv_init(bytes, 1, 1, MPI_CHAR, 0, 0, WORLD, MPI_INFO_NULL, &unused);
        MPI_Request_free(&unused);
        MPI_Precv_init(bytes, 2, HALF, MPI_CHAR, 0, 0, WORLD, MPI_INFO_NULL, &request);
        MPI_Start(&request);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Psend_init(bytes, 1, 1, MPI_CHAR, 1, 0, WORLD, MPI_INFO_NULL, &unused);
        MPI_Request_free(&unused);
        MPI_Psend_init(bytes, 2, HALF, MPI_CHAR, 1, 0, WORLD, MPI_INFO_NULL, &request);
        MPI_Start(&request);
        memset(bytes, 1, sizeof bytes);
        MPI_Pready_range(0, 1, request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(bytes, 2, sizeof bytes);
    }
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(bytes[0] == 2 - rank && bytes[2 * HALF - 1] == 2 - rank);
    /* One partition arrives before the other is ready. */
    MPI_Start(&request);
    if (rank == 0) MPI_Pready(1, request);
    for (int has_arrived = !rank; !has_arrived;) MPI_Parrived(request, 1, &has_arrived);
    CHECK(bytes[0] == 2 - rank && bytes[HALF] == 2);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Pready(0, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(bytes[0] == 2);
}

static void unattached(void) {
    static int cells[4];
    MPI_Aint at;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, cells, 2 * sizeof(int));
    CHECK(class_of(MPI_Win_attach(win, cells + 1, 2 * sizeof(int))) == MPI_ERR_RMA_ATTACH);
    MPI_Get_address(cells + 1, &at);
    MPI_Bcast(&at, 1, MPI_AINT, 1, WORLD);
    if (rank == 0) {
        MPI_Win_lock_all(0, win);
        MPI_Put((int[]){7, 7}, 2, MPI_INT, 1, at, 2, MPI_INT, win);
        CHECK(class_of(MPI_Win_flush(1, win)) == MPI_ERR_RMA_RANGE);
    }
    MPI_Barrier(WORLD);
    CHECK(cells[1] == 0 && cells[2] == 0);
}

static void kinds(void) {
    int integers[2], counts[3], combiner;
    __int128 wide = (__int128)(rank + 1) << 100;
    MPI_Datatype kind, again, integer;
    MPI_Type_create_f90_real(30, MPI_UNDEFINED, &kind);
    MPI_Type_create_f90_real(30, MPI_UNDEFINED, &again);
    MPI_Type_get_envelope(kind, &counts[0], &counts[1], &counts[2], &combiner);
    MPI_Type_get_contents(kind, 2, 0, 0, integers, NULL, NULL);
    CHECK(kind == again && combiner == MPI_COMBINER_F90_REAL && integers[0] == 30 && integers[1] == MPI_UNDEFINED);
    MPI_Type_create_f90_integer(30, &integer);
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, integer, MPI_SUM, WORLD);
    CHECK(wide == (__int128)3 << 100);
#ifdef __x86_64__
    __float128 third = (__float128)1 / 3, own = rank ? third : -2, sum, least, product[2] = {own, 1};
    MPI_Allreduce(&own, &sum, 1, kind, MPI_SUM, WORLD);
    MPI_Allreduce(&own, &least, 1, MPI_REAL16, MPI_MIN, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, product, 1, MPI_COMPLEX32, MPI_PROD, WORLD);
    CHECK(sum == third - 2 && least == -2 && product[0] == -2 * third - 1 && product[1] == third - 2);
#endif
}

/* MPICH's Fortran bindings say how wide a value is by these numbers. */
static void attributes(void) {
    enum { ADDRESS = 1, INTEGER = 3 };
    int key, is_set, *narrow;
    MPI_Aint value, *wide;
    MPI_Comm copy;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    LATER(MPII_Comm_set_attr)(WORLD, key, (MPI_Aint)-7, INTEGER);
    MPI_Comm_dup(WORLD, &copy);
    LATER(MPII_Comm_set_attr)(WORLD, key, (MPI_Aint)5 << 40, ADDRESS);
    MPI_Comm_get_attr(copy, key, &narrow, &is_set);
    MPI_Comm_get_attr(WORLD, key, &wide, &is_set);
    LATER(MPII_Comm_get_attr)(copy, key, &value, &is_set, ADDRESS);
    CHECK(*narrow == -7 && *wide == (MPI_Aint)5 << 40 && value == -7);
    MPI_Comm_set_attr(WORLD, key, &key);
    LATER(MPII_Comm_get_attr)(WORLD, key, &value, &is_set, ADDRESS);
    CHECK(value == (MPI_Aint)&key);
    LATER(MPII_Comm_get_attr)(WORLD, MPI_TAG_UB + 1, &value, &is_set, INTEGER);
    CHECK(value == 0x7fffffff);
}

static void additions(void) {
    static char large[1 << 20];
    int flag, index, class, code, len = 1;
    void *buffer;
    MPI_Comm own;
    MPI_Datatype pair;
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status status;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(WORLD, &own);
    LATER(MPI_Comm_attach_buffer)(own, (void *)-2, 0);
    CHECK(class_of(MPI_Bsend(large, sizeof large, MPI_CHAR, !rank, 4, WORLD)) == MPI_ERR_BUFFER);
    CHECK(!MPI_Bsend(large, sizeof large, MPI_CHAR, !rank, 4, own) && !LATER(MPI_Comm_flush_buffer)(own));
    LATER(MPI_Comm_detach_buffer)(own, &buffer, &len);
    CHECK(buffer == (void *)-2 && len == 0);
    MPI_Irecv(large, sizeof large, MPI_CHAR, !rank, 4, own, &requests[1]);
    for (flag = 0; !flag;) LATER(MPI_Request_get_status_any)(2, requests, &index, &flag, &status);
    CHECK(index == 1 && status.MPI_TAG == 4 && requests[1] != MPI_REQUEST_NULL);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);

    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    CHECK(LATER(MPI_Remove_error_class)(class) && !LATER(MPI_Remove_error_code)(code));
    CHECK(!LATER(MPI_Remove_error_class)(class) && MPI_Error_class(code, &class));
    LATER(MPI_Type_get_value_index)(MPI_DOUBLE, MPI_INT, &pair);
    CHECK(pair == MPI_DOUBLE_INT);
}

static MPI_Comm blamed;

static void blame(MPI_Comm *comm, int *code, ...) { blamed = *comm; }

static void inherited(void) {
    int two[2] = {0};
    MPI_Comm child;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm_create_errhandler(blame, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_dup(WORLD, &child);
    MPI_Irecv(two, 1, MPI_INT, !rank, 0, child, &request);
    MPI_Send((int[]){1, 2}, 2, MPI_INT, !rank, 0, child);
    CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE && blamed == child);
}

static void tools(void) {
    int provided, count = 1;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    CHECK(!MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided) && provided == MPI_THREAD_MULTIPLE);
    CHECK(!MPI_T_cvar_get_num(&count) && count == 0);
    CHECK(MPI_T_cvar_get_index("any", &count) == MPI_T_ERR_INVALID_NAME);
    CHECK(!MPI_T_finalize() && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}

static void ports(void) {
    char text[MPI_MAX_ERROR_STRING], port[MPI_MAX_PORT_NAME];
    int len;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Error_string(code, text, &len);
    CHECK(class_of(code) == MPI_ERR_UNSUPPORTED_OPERATION && strstr(text, "spawning or ports"));
}

static void run(void) {
#define CASE(name) if (!strcmp(getenv("CASE"), #name)) return name()
    CASE(persistent);
    CASE(partitions);
    CASE(unattached);
    CASE(kinds);
    CASE(attributes);
    CASE(additions);
    CASE(inherited);
    CASE(tools);
    CASE(ports);
    CHECK(!"a known case");
}
