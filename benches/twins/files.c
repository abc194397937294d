/* A collective write of a cube of words in blocks, from opening a new file to closing it. */
#include "twin.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct cube {
    char path[4096];
    word *block;
    int side, len;
    MPI_Datatype place;
};

/* A file's default handler returns its errors. */
static void expect(int code) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    if (code == MPI_SUCCESS) return;
    MPI_Error_string(code, text, &len);
    fail("%s", text);
}

static double write_round(void *state, word round) {
    struct cube *cube = state;
    MPI_File file;
    if (rank == 0) unlink(cube->path), cube->block[0] = round;
    barrier();
    double start = now();
    expect(MPI_File_open(MPI_COMM_WORLD, cube->path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    expect(MPI_File_set_view(file, 0, MPI_UINT64_T, cube->place, "native", MPI_INFO_NULL));
    expect(MPI_File_write_all(file, cube->block, cube->len, MPI_UINT64_T, MPI_STATUS_IGNORE));
    expect(MPI_File_close(&file));
    double seconds = now() - start;
    barrier();
    return seconds;
}

/* The first word is the last round's number, and every other is its own index. */
static void check_file(const struct cube *cube) {
    FILE *file = fopen(cube->path, "rb");
    word index = 0;
    for (word found; file && fread(&found, sizeof found, 1, file) == 1; index++)
        if (found != (index ? index : cube->block[0])) fail("word %zu of the file is wrong", (size_t)index);
    if (index != (word)cube->side * cube->side * cube->side) fail("the file has %zu words", (size_t)index);
    fclose(file);
    unlink(cube->path);
}

/* MPI gives the first axes the most ranks. Cutting the last ones instead makes the shortest runs. */
static void write_cube(const struct plan *plan, bool cuts_rows) {
    struct cube cube = {.side = 1, .len = 1};
    while ((size_t)cube.side * cube.side * cube.side * sizeof(word) < plan->size) cube.side++;
    int grid[3] = {0}, whole[3], own[3], start[3], side = cube.side;
    MPI_Dims_create(ranks, 3, grid);
    for (int axis = 2, rest = rank; axis >= 0; axis--) {
        int parts = grid[cuts_rows ? 2 - axis : axis], part = rest % parts;
        whole[axis] = side, start[axis] = side * part / parts, own[axis] = side * (part + 1) / parts - start[axis];
        cube.len *= own[axis], rest /= parts;
    }
    MPI_Type_create_subarray(3, whole, own, start, MPI_ORDER_C, MPI_UINT64_T, &cube.place);
    MPI_Type_commit(&cube.place);
    word *next = cube.block = zeroed(cube.len, sizeof(word));
    for (word x = 0; x < (word)own[0]; x++)
        for (word y = 0; y < (word)own[1]; y++)
            for (word z = 0; z < (word)own[2]; z++)
                *next++ = ((start[0] + x) * side + start[1] + y) * side + start[2] + z;
    snprintf(cube.path, sizeof cube.path, "%s/twin-%d.cube", getenv("TMPDIR") ?: "/var/tmp", getpid());
    MPI_Bcast(cube.path, sizeof cube.path, MPI_CHAR, 0, MPI_COMM_WORLD);

    struct samples samples = measure(plan, write_round, &cube);
    if (rank == 0) check_file(&cube);
    MPI_Type_free(&cube.place);
    free(cube.block);
    report(plan, samples, "mb_per_s", 1e-6 * side * side * side * sizeof(word) / quantile(samples, 0.5), NULL);
}

void write_blocks(const struct plan *plan) { write_cube(plan, false); }

void write_rows(const struct plan *plan) { write_cube(plan, true); }
