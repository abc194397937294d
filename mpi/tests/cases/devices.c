/* Buffers on the stand-in driver's device, which faults if the library touches them. */
#include "check.h"

#include <dlfcn.h>

static void *driver, *stream;
#define CU(name, ...) CHECK(((int (*)())dlsym(driver, #name))(__VA_ARGS__) == 0)

static void copy(int *to, const int *from, size_t count) {
    CU(cuMemcpyAsync, to, from, count * sizeof(int), stream);
    CU(cuStreamSynchronize, stream);
}

static void larger(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++)
        if (((int *)in)[i] > ((int *)inout)[i]) ((int *)inout)[i] = ((int *)in)[i];
}

static void run(void) {
    int is_aware, peer = 1 - rank, *out, *in;
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &is_aware);
    CHECK(is_aware == MPIX_Query_cuda_support());
    say("aware %d", is_aware);
    if (!is_aware) return;
    void *context;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxPushCurrent_v2, context);
    CU(cuStreamCreate, &stream, 1);
    MPI_Op op;
    MPI_Op_create(larger, 1, &op);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int count = 10; count < 1000000; count *= 40) {
        int *host = malloc(count * sizeof(int));
        for (int i = 0; i < count; i++) host[i] = i + rank;
        CU(cuMemAlloc_v2, &out, count * sizeof(int));
        CU(cuMemAlloc_v2, &in, count * sizeof(int));
        copy(out, host, count);
#define EXPECT(call, value)                                       \
    CHECK(call == MPI_SUCCESS);                                   \
    copy(host, in, count);                                        \
    for (int i = 0; i < count; i++) CHECK(host[i] == (value))
        EXPECT(MPI_Sendrecv(out, count, MPI_INT, peer, 0, in, count, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), i + peer);
        MPI_Datatype alternate;
        MPI_Type_vector(count / 2, 1, 2, MPI_INT, &alternate);
        MPI_Type_commit(&alternate);
        MPI_Request both[2];
        MPI_Status statuses[2];
        MPI_Irecv(in + 1, 1, alternate, peer, 1, MPI_COMM_WORLD, both);
        MPI_Isend(out, 1, alternate, peer, 1, MPI_COMM_WORLD, both + 1);
        EXPECT(MPI_Waitall(2, both, statuses), i / 2 * 2 + peer);
        EXPECT(MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD), 2 * i + 1);
        EXPECT(MPI_Allreduce(out, in, count, MPI_INT, op, MPI_COMM_WORLD), i + 1);
        EXPECT(MPI_Alltoall(out, count / 2, MPI_INT, in, count / 2, MPI_INT, MPI_COMM_WORLD), i % (count / 2) + rank * count / 2 + i / (count / 2));
        CHECK(class_of(MPI_Send(out + 1, count, MPI_INT, peer, 2, MPI_COMM_WORLD)) == MPI_ERR_BUFFER);
        free(host);
    }
}
