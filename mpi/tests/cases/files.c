/* Files, where the installed MPICH is no guide. The variable CASE names one case. */
#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <wchar.h>

#include "file.h"

#define WORLD MPI_COMM_WORLD
#define FAILS(call, class) CHECK(class_of(call) == (class))

static MPI_Status status;

/* "syscr" or "syscw": this process's calls that read or write. */
static long system_calls(const char *name) {
    char text[512] = {0};
    int io = open("/proc/self/io", O_RDONLY);
    CHECK(read(io, text, sizeof text - 1) > 0 && !close(io));
    return atol(strstr(text, name) + strlen(name) + 1);
}

static void set_hint(MPI_File file, const char *key, int value) {
    char text[16];
    MPI_Info info;
    sprintf(text, "%d", value);
    MPI_Info_create(&info);
    MPI_Info_set(info, key, text);
    OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);
}

/* Runs of random lengths go to random ranks or to none. All ranks draw the same numbers. */
static void random_views(void) {
    enum { LEN = 6000 };
    static unsigned char model[LEN], memory[2 * LEN], back[2 * LEN], found[LEN];
    static int lens[LEN], starts[LEN];
    MPI_File file = open_new(WORLD, ".data");
    int plain = open(beside(".data"), O_RDONLY);
    for (int seed = 0; seed < 40; seed++) {
        srand(seed);
        int runs = 0, own = 0, step = 1 + seed % 2, longest = 1 + rand() % 200, cut = rand() % LEN;
        int stripe = 64 + rand() % 3000, aggregators = 1 + rand() % size, before_cut = 0;
        for (int at = 0, len; at < LEN; at += len) {
            int owner = rand() % (size + seed % 3);
            len = 1 + rand() % longest, len = len < LEN - at ? len : LEN - at;
            if (owner == rank) lens[runs] = len, starts[runs++] = at;
            for (int i = at; i < at + len && owner < size; i++) {
                model[i] = rand();
                if (owner == rank) memory[step * own++] = model[i], before_cut += i < cut;
            }
        }
        MPI_Datatype view, spaced;
        MPI_Request request;
        MPI_Type_indexed(runs, lens, starts, MPI_BYTE, &view);
        MPI_Type_create_resized(MPI_BYTE, 0, step, &spaced);
        OK(MPI_File_set_size(file, LEN));
        OK(MPI_File_set_view(file, 0, MPI_BYTE, committed(view), "native", MPI_INFO_NULL));
        set_hint(file, "cb_buffer_size", stripe);
        set_hint(file, "cb_nodes", aggregators);
        MPI_Type_commit(&spaced);
        if (seed % 4 < 2) OK(MPI_File_write_all(file, memory, own, spaced, &status));
        else OK(MPI_File_iwrite_all(file, memory, own, spaced, &request) || MPI_Wait(&request, &status));
        CHECK(count_of(&status, MPI_BYTE) == own);
        CHECK(pread(plain, found, LEN, 0) == LEN && !memcmp(found, model, LEN));

        OK(MPI_File_set_size(file, cut));
        memset(model + cut, 0, LEN - cut);
        for (int is_collective = 0; is_collective < 2; is_collective++) {
            memset(back, 0xee, sizeof back);
            OK((is_collective ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, back, own, spaced, &status));
            CHECK(count_of(&status, MPI_BYTE) == before_cut);
            for (int i = 0; i < 2 * LEN; i++) CHECK(back[i] == (i % step || i / step >= before_cut ? 0xee : memory[i]));
        }
        MPI_Type_free(&view);
        MPI_Type_free(&spaced);
    }
    OK(MPI_File_close(&file));
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Millions of runs of four bytes, and two that lie a tebibyte apart. */
static void merging(void) {
    enum { COUNT = 12 << 20 };
    int *values = malloc(COUNT * sizeof(int));
    for (int i = 0; i < COUNT; i++) values[i] = i * size + rank;
    MPI_File file = open_new(WORLD, ".data");
    deal_ints(file, "native");
    long peak = peak_kib(), writes = system_calls("syscw"), reads = system_calls("syscr");
    OK(MPI_File_write_all(file, values, COUNT, MPI_INT, &status));
    memset(values, 0, COUNT * sizeof(int));
    OK(MPI_File_read_at_all(file, 0, values, COUNT, MPI_INT, &status));
    CHECK(system_calls("syscw") - writes < 1000 && system_calls("syscr") - reads < 1000);
    CHECK(peak_kib() - peak < 32 << 10);
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == i * size + rank);

    MPI_Datatype far;
    int back[2];
    MPI_Type_create_hvector(2, 1, 1L << 40, MPI_INT, &far);
    OK(MPI_File_set_view(file, 4 * rank, MPI_INT, committed(far), "native", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, values + 5, 2, MPI_INT, &status));
    OK(MPI_File_read_at_all(file, 0, back, 2, MPI_INT, &status));
    CHECK(back[0] == values[5] && back[1] == values[6]);
    OK(MPI_File_close(&file));
}

/* Each rank alone writes into the others' gaps, at the same time. FOLDER has room for one such write. */
static void gaps(void) {
    enum { COUNT = 200000 };
    static int values[COUNT];
    char name[4096];
    MPI_File file;
    for (int i = 0; i < COUNT; i++) values[i] = i * size + rank;
    sprintf(name, "%s/data", getenv("FOLDER"));
    OK(MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    deal_ints(file, "native");
    long writes = system_calls("syscw");
    OK(MPI_File_write(file, values, COUNT, MPI_INT, &status));
    CHECK(system_calls("syscw") - writes < 100);
    OK(MPI_File_sync(file));
    FILE *plain = fopen(name, "rb");
    for (int i = 0; i < COUNT * size; i++) CHECK(getw(plain) == i);
    CHECK(getw(plain) == EOF);
    MPI_Barrier(WORLD);
    FAILS(MPI_File_write(file, values, COUNT, MPI_INT, &status), MPI_ERR_NO_SPACE);
    FAILS(MPI_File_write_all(file, values, COUNT, MPI_INT, &status), MPI_ERR_NO_SPACE);
    FAILS(MPI_File_preallocate(file, 1 << 30), MPI_ERR_NO_SPACE);
    OK(MPI_File_close(&file));
}

/* Ranks that all ask for the same runs would overfill an aggregator. */
static void overlapping(void) {
    enum { COUNT = 1 << 21, RUN = 255 };
    long *values = malloc(2L * COUNT * sizeof(long)), runs = 2L * COUNT / (RUN + 1);
    MPI_Datatype most;
    MPI_File file = open_new(WORLD, ".data");
    for (long i = 0; i < 2L * COUNT; i++) values[i] = i;
    MPI_Type_vector(runs, RUN, RUN + 1, MPI_LONG, &most);
    OK(MPI_File_set_view(file, 0, MPI_LONG, committed(most), "native", MPI_INFO_NULL));
    set_hint(file, "cb_buffer_size", INT_MAX);
    OK(MPI_File_write_all(file, values, 1, most, &status));
    long peak = peak_kib();
    OK(MPI_File_read_at_all(file, 0, values, runs * RUN, MPI_LONG, &status));
    CHECK(peak_kib() - peak < 8 << 10);
    for (long i = 0; i < runs * RUN; i++) CHECK(values[i] == i + i / RUN);
    OK(MPI_File_close(&file));
}

static int calls;

static void count_call(MPI_File *file, int *code, ...) { calls += *file != MPI_FILE_NULL && *code != MPI_SUCCESS; }

static void full_disk(void) {
    enum { COUNT = 1 << 20 };
    static int values[COUNT];
    char text[MPI_MAX_ERROR_STRING];
    int len, code;
    MPI_File file;
    MPI_Request request;
    MPI_Errhandler handler;
    OK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    MPI_File_create_errhandler(count_call, &handler);
    OK(MPI_File_set_errhandler(file, handler));
    FAILS(MPI_File_write_at_all(file, 0, values, rank == 1, MPI_INT, &status), MPI_ERR_NO_SPACE);
    FAILS(MPI_File_write_at(file, 0, values, rank == 1, MPI_INT, &status), rank == 1 ? MPI_ERR_NO_SPACE : 0);
    FAILS(MPI_File_write_ordered(file, values, 1, MPI_INT, &status), MPI_ERR_NO_SPACE);
    OK(MPI_File_iwrite(file, values, COUNT, MPI_INT, &request));
    FAILS(MPI_Wait(&request, &status), MPI_ERR_NO_SPACE);
    deal_ints(file, "native");
    OK(MPI_File_iwrite_all(file, values, 10, MPI_INT, &request));
    FAILS(MPI_Wait(&request, &status), MPI_ERR_NO_SPACE);
    FAILS(code = MPI_File_write_all(file, values, COUNT, MPI_INT, &status), MPI_ERR_NO_SPACE);
    MPI_Error_string(code, text, &len);
    CHECK(strstr(text, "/dev/full") && strstr(text, strerror(ENOSPC)) && calls == 5 + (rank == 1));
    OK(MPI_File_close(&file));

    /* One aggregator fails in the middle of many rounds. */
    file = open_new(WORLD, ".data");
    deal_ints(file, "native");
    set_hint(file, "cb_buffer_size", 4096);
    signal(SIGXFSZ, SIG_IGN);
    if (rank == 1) CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000}));
    FAILS(code = MPI_File_write_all(file, values, COUNT, MPI_INT, &status), MPI_ERR_IO);
    MPI_Error_string(code, text, &len);
    CHECK(strstr(text, strerror(EFBIG)) && (rank == 1 || strstr(text, "on rank 1")));
    OK(MPI_File_write_at_all(file, 0, values, 100, MPI_INT, &status));
    OK(MPI_File_close(&file));
}

/* Only rank 1 is wrong, and nobody hangs. */
static void wrong_arguments(void) {
    int values[4] = {rank}, is_wrong = rank == 1;
    MPI_File file;
    MPI_Request request;
    FAILS(MPI_File_open(WORLD, beside(is_wrong ? ".missing/file" : ".data"), NEW, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
    FAILS(MPI_File_open(WORLD, beside(".data"), NEW | is_wrong * MPI_MODE_APPEND, MPI_INFO_NULL, &file), MPI_ERR_NOT_SAME);
    FAILS(MPI_File_open(WORLD, "/", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_BAD_FILE);
    FAILS(MPI_File_sync(file), MPI_ERR_FILE);
    file = open_new(WORLD, ".data");
    FAILS(MPI_File_set_size(file, rank), MPI_ERR_NOT_SAME);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, is_wrong ? "cray" : "native", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    deal_ints(file, "native");
    FAILS(MPI_File_write_all(file, values, is_wrong ? -1 : 4, MPI_INT, &status), is_wrong ? MPI_ERR_COUNT : 0);
    FAILS(MPI_File_write_ordered(file, values, is_wrong ? 3 : 4, MPI_BYTE, &status), is_wrong ? MPI_ERR_IO : 0);
    FAILS(MPI_File_iread_at_all(file, is_wrong ? LONG_MAX / 4 : 0, values, 4, MPI_INT, &request), is_wrong ? MPI_ERR_ARG : 0);
    OK(MPI_Wait(&request, &status));
    FAILS(MPI_File_read_all_end(file, values, &status), MPI_ERR_IO);
    FAILS(MPI_File_seek(file, -100, MPI_SEEK_CUR), MPI_ERR_ARG);
    OK(MPI_File_close(&file));
}

/* Rank 0 starts a collective long before the others, and does other things meanwhile. */
static void background(void) {
    enum { COUNT = 1 << 16 };
    static int values[COUNT], back[COUNT];
    int index, token = 0;
    MPI_Request requests[2];
    MPI_File file = open_new(WORLD, ".data");
    deal_ints(file, "native");
    for (int i = 0; i < COUNT; i++) values[i] = i + rank;
    if (rank > 0) MPI_Recv(&token, 1, MPI_INT, 0, 0, WORLD, &status);
    OK(MPI_File_iwrite_at_all(file, 0, values, COUNT, MPI_INT, requests));
    OK(MPI_File_iwrite_at(file, COUNT, values, COUNT, MPI_INT, requests + 1));
    OK(MPI_Waitany(2, requests, &index, &status));
    CHECK(rank > 0 || index == 1);
    for (int peer = 1; rank == 0 && peer < size; peer++) MPI_Send(&token, 1, MPI_INT, peer, 0, WORLD);
    /* It ends while no rank calls MPI. */
    int plain = open(beside(".data"), O_RDONLY);
    for (int last = 0; last != COUNT + size - 2; usleep(1000)) CHECK(pread(plain, &last, 4, 4L * COUNT * size - 4) >= 0);
    for (int flag = 0; !flag;) OK(MPI_Testall(2, requests, &flag, (MPI_Status[2]){0}));
    for (int half = 0; half < 2; half++) {
        OK(MPI_File_read_all(file, back, COUNT, MPI_INT, &status));
        CHECK(!memcmp(values, back, sizeof back));
    }
    OK(MPI_File_close(&file));
}

/* All ranks write the same runs, and no read sees a mixture. */
static void atomic(void) {
    enum { COUNT = 300 };
    int values[COUNT];
    MPI_Datatype gaps;
    MPI_File file = open_new(WORLD, ".data");
    MPI_Type_vector(COUNT, 1, 2000, MPI_INT, &gaps);
    OK(MPI_File_set_view(file, 0, MPI_INT, committed(gaps), "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, 1));
    for (int turn = 0; turn < 100; turn++) {
        for (int i = 0; i < COUNT; i++) values[i] = turn * size + rank;
        OK((turn % 10 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, values, COUNT, MPI_INT, &status));
        OK(MPI_File_read_at(file, 0, values, COUNT, MPI_INT, &status));
        for (int i = 0; i < COUNT; i++) CHECK(values[i] == values[0]);
    }
    OK(MPI_File_close(&file));
}

/* Stores an int as eight decimal digits. */
static int digits_extent(MPI_Datatype type, MPI_Aint *extent, void *state) { return *extent = 8, type != MPI_INT; }

static int to_digits(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    char text[16];
    for (int i = 0; i < count; i++) {
        if (sprintf(text, "%08d", ((int *)memory)[first + i]) != 8) return MPI_ERR_OTHER;
        memcpy((char *)stored + 8 * i, text, 8);
    }
    return ++*(int *)state, MPI_SUCCESS;
}

static int from_digits(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) {
        char text[9] = {0};
        ((int *)memory)[first + i] = atoi(memcpy(text, (char *)stored + 8 * i, 8));
    }
    return ++*(int *)state, MPI_SUCCESS;
}

static void expect_stored(const void *bytes, size_t len, off_t offset) {
    char found[64];
    int plain = open(beside(".data"), O_RDONLY);
    CHECK(pread(plain, found, len, offset) == len && !memcmp(found, bytes, len) && !close(plain));
}

static void registered(void) {
    int conversions = 0, values[3] = {rank, 42, INT_MAX}, back[3] = {0};
    MPI_Datatype column;
    MPI_File file = open_new(WORLD, ".data");
    OK(MPI_Register_datarep("digits", from_digits, to_digits, digits_extent, &conversions));
    FAILS(MPI_Register_datarep("digits", NULL, NULL, digits_extent, NULL), MPI_ERR_DUP_DATAREP);
    MPI_Type_create_subarray(2, (int[]){2, size}, (int[]){2, 1}, (int[]){0, rank}, MPI_ORDER_C, MPI_INT, &column);
    OK(MPI_File_set_view(file, 0, MPI_INT, committed(column), "digits", MPI_INFO_NULL));
    FAILS(MPI_File_write(file, values, 3, MPI_INT, &status), MPI_ERR_CONVERSION);
    FAILS(MPI_File_write(file, values, 1, MPI_FLOAT, &status), MPI_ERR_CONVERSION);
    OK(MPI_File_write_all(file, values, 2, MPI_INT, &status));
    expect_stored("0000000000000001", 16, 0);
    expect_stored("0000004200000042", 16, 8 * size);
    OK(MPI_File_read_at_all(file, 0, back, 3, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 2 && back[0] == rank && back[1] == 42 && !back[2] && conversions == 2);
    OK(MPI_File_close(&file));
}

static void expect_packed(const void *value, MPI_Datatype type, size_t compared, const char *bytes, MPI_Aint len) {
    char packed[32];
    _Alignas(16) char back[32] = {0};
    MPI_Aint position = 0;
    OK(MPI_Pack_external("external32", value, 1, type, packed, sizeof packed, &position));
    CHECK(position == len && !memcmp(packed, bytes, len));
    position = 0;
    FAILS(MPI_Unpack_external("external32", packed, len - 1, &position, back, 1, type), MPI_ERR_TRUNCATE);
    OK(MPI_Unpack_external("external32", packed, len, &position, back, 1, type));
    CHECK(!memcmp(back, value, compared));
}

static void expect_extent(MPI_File file, MPI_Datatype type, MPI_Aint expected) {
    MPI_Aint extent;
    OK(MPI_File_get_type_extent(file, type, &extent));
    CHECK(extent == expected);
}

static void external32(void) {
    struct { double value; int index; } pair = {1, 2};
    expect_packed(&(long){-2}, MPI_LONG, 8, "\xff\xff\xff\xfe", 4);
    expect_packed(&(unsigned long){UINT_MAX}, MPI_UNSIGNED_LONG, 8, "\xff\xff\xff\xff", 4);
    expect_packed(&(wchar_t){0x20ac}, MPI_WCHAR, 4, "\x20\xac", 2);
    expect_packed((float[]){1, -2}, MPI_C_FLOAT_COMPLEX, 8, "\x3f\x80\0\0\xc0\0\0\0", 8);
    expect_packed(&pair, MPI_DOUBLE_INT, 12, "\x3f\xf0\0\0\0\0\0\0\0\0\0\2", 12);
    expect_packed(&(long double){-1.5L - 0x1p-63L}, MPI_LONG_DOUBLE, 10, "\xbf\xff\x80\0\0\0\0\0\0\2\0\0\0\0\0\0", 16);
    expect_packed(&(long double){INFINITY}, MPI_LONG_DOUBLE, 10, "\x7f\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 16);
    expect_packed(&(long double){LDBL_MIN / 2}, MPI_LONG_DOUBLE, 10, "\0\0\x80\0\0\0\0\0\0\0\0\0\0\0\0\0", 16);
    FAILS(MPI_Pack_external("external32", &(long){1L << 31}, 1, MPI_LONG, &pair, 4, &(MPI_Aint){0}), MPI_ERR_CONVERSION);

    MPI_Datatype type, mixed;
    MPI_File file = open_new(WORLD, ".data");
    MPI_Type_create_darray(size, rank, 1, (int[]){2 * size}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){1}, &size, MPI_ORDER_C, MPI_LONG, &type);
    OK(MPI_File_set_view(file, 0, MPI_LONG, committed(type), "external32", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, (long[]){rank, -1, 7}, 3, MPI_LONG, &status));
    CHECK(count_of(&status, MPI_LONG) == 3);
    expect_stored("\0\0\0\0\0\0\0\1", 8, 0);
    expect_stored("\xff\xff\xff\xff\0\0\0\7", 8, 8 * size - 4);
    expect_extent(file, type, 8 * size);
    MPI_Type_vector_c(3, 1, 5, MPI_LONG, &type), expect_extent(file, type, 44);
    MPI_Type_create_hvector(3, 1, 40, MPI_LONG, &type), expect_extent(file, type, 84);
    MPI_Type_create_indexed_block(2, 2, (int[]){1, 5}, MPI_WCHAR, &type), expect_extent(file, type, 12);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &mixed);
    MPI_Type_contiguous(2, mixed, &type), expect_extent(file, type, 18);
    OK(MPI_File_close(&file));
}

/* More bytes than an int counts, or one system call takes. */
static void large(void) {
    const MPI_Count len = (1L << 31) + 4096;
    MPI_Count count;
    MPI_File file;
    OK(MPI_File_open(WORLD, "/dev/null", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    OK(MPI_File_write_at_all_c(file, rank * len, malloc(len), len, MPI_BYTE, &status));
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK(count == len);
    OK(MPI_File_sync(file) || MPI_File_close(&file));
}

static void modes(void) {
    char text[8] = {0};
    MPI_File file;
    MPI_Info info;
    MPI_Offset position, shared;
    struct stat facts;
    MPI_Info_create(&info);
    MPI_Info_set(info, "file_perm", "0600");
    char name[5000] = "ufs:";
    strcat(name, beside(".data"));
    OK(MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY, info, &file));
    OK(MPI_File_write_ordered(file, "ab", 2, MPI_CHAR, &status));
    FAILS(MPI_File_read(file, text, 1, MPI_CHAR, &status), MPI_ERR_ACCESS);
    OK(MPI_File_close(&file));
    CHECK(!stat(beside(".data"), &facts) && (facts.st_mode & 0777) == 0600);
    OK(MPI_File_open(WORLD, name, MPI_MODE_RDWR | MPI_MODE_APPEND, info, &file));
    OK(MPI_File_get_position(file, &position) || MPI_File_get_position_shared(file, &shared));
    CHECK(position == 2 * size && shared == position);
    OK(MPI_File_close(&file));
    OK(MPI_File_open(WORLD, name, MPI_MODE_RDONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE, info, &file));
    FAILS(MPI_File_read(file, text, 1, MPI_CHAR, &status), MPI_ERR_UNSUPPORTED_OPERATION);
    OK(MPI_File_read_ordered(file, text, 1, MPI_CHAR, &status));
    OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_CHAR, MPI_CHAR, "native", info));
    OK(MPI_File_read_ordered(file, text + 1, 1, MPI_CHAR, &status));
    CHECK(text[0] == "ab"[rank % 2] && text[1] == "ab"[(size + rank) % 2]);
    OK(MPI_File_close(&file));
}

static void fatal(void) {
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, beside(".missing/file"), NEW, MPI_INFO_NULL, &file);
}

static void run(void) {
    const char *name = getenv("CASE");
    if (!strcmp(name, "external32")) MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
#define CASE(function) if (!strcmp(name, #function)) return function()
    CASE(random_views);
    CASE(merging);
    CASE(gaps);
    CASE(overlapping);
    CASE(full_disk);
    CASE(wrong_arguments);
    CASE(background);
    CASE(atomic);
    CASE(registered);
    CASE(external32);
    CASE(large);
    CASE(modes);
    CASE(fatal);
    CHECK(!"there is such a case");
}
