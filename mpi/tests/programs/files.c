/* Views, pointers, and every kind of access to a file. */
#include "file.h"

static MPI_File file;
static MPI_Status status;

static void say_position(const char *what) {
    MPI_Offset position, byte;
    OK(MPI_File_get_position(file, &position));
    OK(MPI_File_get_byte_offset(file, position, &byte));
    say("%s: at %lld, byte %lld", what, (long long)position, (long long)byte);
}

/* Each kind writes ten ints of the view, and another kind reads them. */
static void kinds(void) {
    int out[80], in[80] = {0};
    MPI_Request requests[4];
    for (int i = 0; i < 80; i++) out[i] = 1000 * rank + i;
    deal_ints(file, "native");
    OK(MPI_File_write(file, out, 10, MPI_INT, &status));
    OK(MPI_File_write_all(file, out + 10, 10, MPI_INT, &status));
    OK(MPI_File_write_all_begin(file, out + 20, 10, MPI_INT));
    OK(MPI_File_write_all_end(file, out + 20, &status));
    OK(MPI_File_write_at_c(file, 50, out + 50, 10, MPI_INT, &status));
    OK(MPI_File_write_at_all(file, 60, out + 60, 10, MPI_INT, &status));
    OK(MPI_File_iwrite(file, out + 30, 10, MPI_INT, requests));
    OK(MPI_File_iwrite_at(file, 70, out + 70, 10, MPI_INT, requests + 1));
    OK(MPI_Waitall(2, requests, (MPI_Status[2]){0}));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_iwrite_all(file, out + 40, 10, MPI_INT, requests));
    OK(MPI_Wait(requests, &status));
    say_position("after the writes");
    OK(MPI_File_sync(file));
    say_contents("dealt", ".data");

    OK(MPI_File_seek(file, -50, MPI_SEEK_CUR));
    OK(MPI_File_read_all(file, in, 10, MPI_INT, &status));
    OK(MPI_File_read(file, in + 10, 10, MPI_INT, &status));
    OK(MPI_File_iread(file, in + 20, 10, MPI_INT, requests));
    OK(MPI_File_iread_at(file, 30, in + 30, 10, MPI_INT, requests + 1));
    OK(MPI_File_iread_at_all(file, 40, in + 40, 10, MPI_INT, requests + 2));
    OK(MPI_Waitall(3, requests, (MPI_Status[3]){0}));
    OK(MPI_File_read_at_all_begin(file, 50, in + 50, 10, MPI_INT));
    OK(MPI_File_read_at_all_end(file, in + 50, &status));
    OK(MPI_File_seek(file, -20, MPI_SEEK_END));
    say_position("before the end");
    OK(MPI_File_read_all_c(file, in + 60, 20, MPI_INT, &status));
    say("read %d", count_of(&status, MPI_INT));
    CHECK(!memcmp(in, out, sizeof in));
}

/* A block of a 3-D array, from memory that has ghost cells. */
static void blocks(void) {
    int whole[] = {5, 6, 4 * size}, own[] = {5, 6, 4}, start[] = {0, 0, 4 * rank};
    int padded[] = {7, 8, 6}, inner[] = {1, 1, 1};
    double out[7 * 8 * 6], in[5 * 6 * 4];
    MPI_Datatype block, interior, etype, filetype;
    for (int i = 0; i < 7 * 8 * 6; i++) out[i] = rank + i / 1024.0;
    MPI_Type_create_subarray(3, whole, own, start, MPI_ORDER_C, MPI_DOUBLE, &block);
    MPI_Type_create_subarray(3, padded, own, inner, MPI_ORDER_C, MPI_DOUBLE, &interior);
    OK(MPI_File_set_size(file, 16));
    OK(MPI_File_set_view(file, 16, MPI_DOUBLE, committed(block), "native", MPI_INFO_NULL));
    MPI_Type_free(&block);
    OK(MPI_File_write_all(file, out, 1, committed(interior), &status));
    say("wrote %d", count_of(&status, interior));
    say_contents("blocks", ".data");
    OK(MPI_File_read_at_all(file, 0, in, 5 * 6 * 4, MPI_DOUBLE, &status));
    say("block: %08x", hash_of(in, sizeof in));

    char representation[MPI_MAX_DATAREP_STRING];
    MPI_Offset displacement;
    int bytes;
    OK(MPI_File_get_view(file, &displacement, &etype, &filetype, representation));
    MPI_Type_size(filetype, &bytes);
    say("view: %lld, %d, %d, %s", (long long)displacement, etype == MPI_DOUBLE, bytes, representation);
    MPI_Type_free(&filetype);
    MPI_Type_free(&interior);
}

static void shared_pointer(void) {
    int out[4] = {rank, rank, rank, rank}, in[4], sum;
    MPI_Offset position;
    MPI_Request request;
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, out, rank, MPI_INT, &status));
    OK(MPI_File_write_ordered_begin(file, out, 2, MPI_INT));
    OK(MPI_File_write_ordered_end(file, out, &status));
    say_contents("ordered", ".data");
    OK(MPI_File_write_shared(file, out, 1, MPI_INT, &status));
    OK(MPI_File_iwrite_shared(file, out, 1, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_get_position_shared(file, &position));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_seek_shared(file, -2 * size, MPI_SEEK_END));
    OK(MPI_File_read_shared(file, in, 2, MPI_INT, &status));
    in[0] += in[1];
    MPI_Allreduce(in, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    OK(MPI_File_seek_shared(file, -4 * size, MPI_SEEK_CUR));
    OK(MPI_File_read_ordered(file, in, 2, MPI_INT, &status));
    say("shared: at %lld, sum %d, own %d %d", (long long)position, sum, in[0], in[1]);
}

static void whole_file(void) {
    MPI_Offset bytes;
    MPI_Group group;
    int mode, flag, members, in[8];
    OK(MPI_File_set_size(file, 20));
    OK(MPI_File_read_at(file, 3, in, 8, MPI_INT, &status));
    say("a short read: %d", count_of(&status, MPI_INT));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_preallocate(file, 5000));
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_get_size(file, &bytes));
    OK(MPI_File_get_amode(file, &mode));
    OK(MPI_File_get_atomicity(file, &flag));
    OK(MPI_File_get_group(file, &group));
    MPI_Group_size(group, &members);
    MPI_Group_free(&group);
    say("size %lld, mode %d, atomic %d, ranks %d", (long long)bytes, mode, flag, members);
    CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file && MPI_File_c2f(MPI_FILE_NULL) == 0);
}

static void external32(void) {
    int ints[3] = {rank, -2, 1 << 20}, back[3];
    double reals[3] = {1.5, -0.1, 1e300}, unpacked[3];
    char packed[64];
    MPI_Aint position = 0, len;
    OK(MPI_File_set_size(file, 0));
    deal_ints(file, "external32");
    OK(MPI_File_write_all(file, ints, 3, MPI_INT, &status));
    say_contents("external32", ".data");
    OK(MPI_File_read_at(file, 0, back, 3, MPI_INT, &status));
    CHECK(!memcmp(ints, back, sizeof ints));

    OK(MPI_Pack_external("external32", ints, 3, MPI_INT, packed, sizeof packed, &position));
    OK(MPI_Pack_external("external32", reals, 3, MPI_DOUBLE, packed, sizeof packed, &position));
    OK(MPI_Pack_external_size("external32", 3, MPI_LONG, &len));
    say("packed: %ld bytes, %08x; longs take %ld", (long)position, hash_of(packed, position), (long)len);
    len = position, position = sizeof ints;
    OK(MPI_Unpack_external("external32", packed, len, &position, unpacked, 3, MPI_DOUBLE));
    CHECK(position == len && !memcmp(reals, unpacked, sizeof reals));
}

static MPI_File blamed;
static int calls;

static void note(MPI_File *file, int *code, ...) { blamed = *file, calls += *code != MPI_SUCCESS; }

static void errors(void) {
    MPI_File other;
    MPI_Errhandler handler;
    int value = 0;
#define SAY_CLASS(call) say("%s: %d", #call, class_of(call))
#define OPEN(suffix, mode) MPI_File_open(MPI_COMM_WORLD, beside(suffix), mode, MPI_INFO_NULL, &other)
    SAY_CLASS(OPEN(".missing", MPI_MODE_RDONLY));
    SAY_CLASS(OPEN(".missing/file", NEW));
    SAY_CLASS(OPEN(".data", NEW | MPI_MODE_EXCL));
    SAY_CLASS(OPEN(".data", MPI_MODE_RDONLY | MPI_MODE_CREATE));
    SAY_CLASS(MPI_File_delete(beside(".missing"), MPI_INFO_NULL));
    OK(OPEN(".data", MPI_MODE_RDONLY));
    MPI_File_create_errhandler(note, &handler);
    OK(MPI_File_set_errhandler(other, handler));
    MPI_Errhandler_free(&handler);
    SAY_CLASS(MPI_File_write(other, &value, 1, MPI_INT, &status));
    SAY_CLASS(MPI_File_read_at(other, -1, &value, 1, MPI_INT, &status));
    OK(MPI_File_call_errhandler(other, MPI_ERR_OTHER));
    say("the handler had %d calls, for this file: %d", calls, blamed == other);
    OK(MPI_File_close(&other));
}

static void run(void) {
    file = open_new(MPI_COMM_WORLD, ".data");
    kinds();
    blocks();
    shared_pointer();
    external32();
    errors();
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "internal", MPI_INFO_NULL));
    whole_file();
    OK(MPI_File_close(&file));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(file == MPI_FILE_NULL && access(beside(".data"), F_OK) != 0);
}
