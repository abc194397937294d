/* What the tests of files share. */
#include "check.h"

#define OK(call) CHECK((call) == MPI_SUCCESS)
#define NEW (MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

/* A name beside the program. It lasts until the next call. */
static inline const char *beside(const char *suffix) {
    static char path[4096];
    ssize_t len = readlink("/proc/self/exe", path, sizeof path - 100);
    CHECK(len > 0);
    strcpy(path + len, suffix);
    return path;
}

static inline MPI_File open_new(MPI_Comm comm, const char *suffix) {
    MPI_File file;
    OK(MPI_File_open(comm, beside(suffix), NEW, MPI_INFO_NULL, &file));
    return file;
}

static inline int count_of(MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    OK(MPI_Type_commit(&type));
    return type;
}

/* Every size-th int, from this rank's on. */
static inline void deal_ints(MPI_File file, const char *representation) {
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &tile);
    MPI_Type_commit(&tile);
    OK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, tile, representation, MPI_INFO_NULL));
    MPI_Type_free(&tile);
}

static inline unsigned hash_of(const void *bytes, size_t len) {
    unsigned hash = 0;
    for (size_t i = 0; i < len; i++) hash = hash * 31 + ((const unsigned char *)bytes)[i];
    return hash;
}

/* Says what a file holds, read without MPI once all ranks have written. */
static inline void say_contents(const char *what, const char *suffix) {
    static char bytes[1 << 20];
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *file = fopen(beside(suffix), "rb");
    CHECK(file);
    size_t len = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    say("%s: %zu bytes, %08x", what, len, hash_of(bytes, len));
    MPI_Barrier(MPI_COMM_WORLD);
}
