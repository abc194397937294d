/* All ranks write 3-D fields into one HDF5 file, and read them back cut another way.
 *   hdf5 FIELDS      in the folder for fields.h5 and run.log */
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 96, CHUNK = 24 };

static int rank, ranks;

static hid_t checked(hid_t result) {
    if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
    return result;
}

static double value(int field, hsize_t x, hsize_t y, hsize_t z) { return field + (x * SIDE + y) * SIDE + z; }

/* Writes this rank's slab along an axis, or reads it and returns its sum. */
static double transfer(hid_t dataset, int field, int axis, int is_writing, int is_collective) {
    static double slab[SIDE * SIDE * SIDE];
    hsize_t start[3] = {0}, count[3] = {SIDE, SIDE, SIDE};
    start[axis] = SIDE * rank / ranks, count[axis] = SIDE * (rank + 1) / ranks - start[axis];
    hid_t in_file = H5Dget_space(dataset), in_memory = H5Screate_simple(3, count, NULL), how = H5Pcreate(H5P_DATASET_XFER);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL);
    H5Pset_dxpl_mpio(how, is_collective ? H5FD_MPIO_COLLECTIVE : H5FD_MPIO_INDEPENDENT);
    if (!is_writing) checked(H5Dread(dataset, H5T_NATIVE_DOUBLE, in_memory, in_file, how, slab));
    double sum = 0, *next = slab;
    for (hsize_t x = start[0]; x < start[0] + count[0]; x++)
        for (hsize_t y = start[1]; y < start[1] + count[1]; y++)
            for (hsize_t z = start[2]; z < start[2] + count[2]; z++) {
                if (is_writing) *next = value(field, x, y, z);
                checked(-(*next != value(field, x, y, z)));
                sum += *next++;
            }
    if (is_writing) checked(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, in_memory, in_file, how, slab));
    H5Pclose(how), H5Sclose(in_memory), H5Sclose(in_file);
    return sum;
}

/* In turn: contiguous, in chunks, written independently, and through a filter. */
static void write_field(hid_t file, int field, const char *name) {
    hid_t space = H5Screate_simple(3, (hsize_t[]){SIDE, SIDE, SIDE}, NULL), layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(layout, 0);
    if (field % 2) H5Pset_chunk(layout, 3, (hsize_t[]){CHUNK, CHUNK, CHUNK});
    if (field % 4 == 3) H5Pset_fletcher32(layout);
    hid_t dataset = checked(H5Dcreate2(file, name, H5T_IEEE_F64LE, space, H5P_DEFAULT, layout, H5P_DEFAULT));
    transfer(dataset, field, field % 4 == 2 ? 1 : 2, 1, field % 4 != 2);
    H5Dclose(dataset), H5Pclose(layout), H5Sclose(space);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int fields = atoi(argv[1]);
    char name[32];
    FILE *log = fopen(rank == 0 ? "run.log" : "/dev/null", "w");
    if (rank == 0) remove("fields.h5");
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = MPI_Wtime();
    hid_t file = checked(H5Fcreate("fields.h5", H5F_ACC_EXCL, H5P_DEFAULT, access));
    for (int field = 0; field < fields; field++) sprintf(name, "field%d", field), write_field(file, field, name);
    checked(H5Fclose(file));
    file = checked(H5Fopen("fields.h5", H5F_ACC_RDONLY, access));
    fputs("Results\n", log);
    for (int field = 0; field < fields; field++) {
        sprintf(name, "field%d", field);
        hid_t dataset = checked(H5Dopen2(file, name, H5P_DEFAULT));
        fprintf(log, "%.17g %.17g\n", transfer(dataset, field, 1, 0, 1), transfer(dataset, field, 0, 0, 0));
        H5Dclose(dataset);
    }
    checked(H5Fclose(file));
    double seconds = MPI_Wtime() - start;

    /* The file's length and a hash of it, in parts that no tolerance covers. */
    FILE *bytes = fopen(rank == 0 ? "fields.h5" : "/dev/null", "rb");
    unsigned hash = 0;
    for (int byte; (byte = getc_unlocked(bytes)) != EOF;) hash = 31 * hash + byte;
    fprintf(log, "%ld %u %u\nSeconds %f\nFinished\n", ftell(bytes), hash >> 16, hash & 0xffff, seconds);
    fclose(log), H5Pclose(access);
    return MPI_Finalize();
}
