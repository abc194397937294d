/* Messages with gaps, and the accesses to a window that combine or have gaps. */
#include "twin.h"

#include <stdlib.h>

enum { COLUMN_STRIDE = 8, FACE_WIDTH = 16, FACE_STRIDE = 32 };

struct array {
    word *data, *buffer, rounds;
    size_t rows, last;
    MPI_Datatype type;
    MPI_Win window;
};

static struct array shaped(const struct plan *plan, size_t width, size_t stride) {
    size_t rows = (plan->size / sizeof(word) + width - 1) / width;
    struct array array = {.rows = rows, .last = (rows - 1) * stride + width - 1};
    MPI_Type_vector(rows, width, stride, MPI_UINT64_T, &array.type);
    MPI_Type_commit(&array.type);
    return array;
}

static double strided_round(void *state, word round) {
    struct array *array = state;
    double start = now();
    array->rounds = round + 1;
    if (rank == 0) MPI_Send(array->data, 1, array->type, 1, DATA, MPI_COMM_WORLD);
    MPI_Recv(array->data, 1, array->type, 1 - rank, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) return (now() - start) / 2;
    array->data[array->last]++;
    MPI_Send(array->data, 1, array->type, 0, DATA, MPI_COMM_WORLD);
    return 0;
}

static void strided(const struct plan *plan, size_t width, size_t stride) {
    struct array array = shaped(plan, width, stride);
    array.data = zeroed(array.rows * stride, sizeof(word));
    for (size_t i = 0; i < array.rows * stride; i++) array.data[i] = i * (1 - rank);
    struct samples samples = measure(plan, strided_round, &array);
    array.data[array.last] -= array.rounds;
    for (size_t i = 0; i < array.rows * stride; i++)
        if (array.data[i] != (rank == 0 || i % stride < width ? i : 0)) fail("a strided message arrived wrong");
    free(array.data);
    MPI_Type_free(&array.type);
    report(plan, samples, NULL);
}

void column(const struct plan *plan) { strided(plan, 1, COLUMN_STRIDE); }

void face(const struct plan *plan) { strided(plan, FACE_WIDTH, FACE_STRIDE); }

static double fetch_add_round(void *state, word round) {
    struct array *array = state;
    if (rank != 0) return 0;
    word old;
    double start = now();
    MPI_Fetch_and_op(array->buffer, &old, MPI_UINT64_T, 1, 0, MPI_SUM, array->window);
    MPI_Win_flush_local(1, array->window);
    double seconds = now() - start;
    if (old != round) fail("an access fetched the wrong value");
    return seconds;
}

static double accumulate_round(void *state, word round) {
    struct array *array = state;
    array->rounds = round + 1;
    if (rank != 0) return 0;
    double start = now();
    MPI_Accumulate(array->buffer, array->rows, MPI_UINT64_T, 1, 0, array->rows, MPI_UINT64_T, MPI_SUM, array->window);
    MPI_Win_flush(1, array->window);
    return now() - start;
}

static double strided_get_round(void *state, word round) {
    struct array *array = state;
    if (rank != 0) return 0;
    double start = now();
    MPI_Get(array->buffer, array->rows, MPI_UINT64_T, 1, 0, 1, array->type, array->window);
    MPI_Win_flush_local(1, array->window);
    double seconds = now() - start;
    for (size_t i = 0; i < array->rows; array->buffer[i++] = 0)
        if (array->buffer[i] != i * COLUMN_STRIDE) fail("round %zu fetched the wrong value", (size_t)round);
    return seconds;
}

static void update(const struct plan *plan, double (*round)(void *, word)) {
    struct array array = shaped(plan, 1, COLUMN_STRIDE);
    size_t len = array.rows * COLUMN_STRIDE;
    MPI_Win_allocate(len * sizeof(word), sizeof(word), MPI_INFO_NULL, MPI_COMM_WORLD, &array.data, &array.window);
    array.buffer = zeroed(array.rows, sizeof(word));
    for (size_t i = 0; i < len; i++) array.data[i] = i, array.buffer[i / COLUMN_STRIDE] = 1;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, array.window);
    MPI_Win_sync(array.window);
    barrier();
    struct samples samples = measure(plan, round, &array);
    MPI_Win_sync(array.window);
    for (size_t i = 0; rank == 1 && round == accumulate_round && i < array.rows; i++)
        if (array.data[i] != i + array.rounds) fail("an accumulation was lost");
    MPI_Win_unlock_all(array.window);
    MPI_Win_free(&array.window);
    MPI_Type_free(&array.type);
    free(array.buffer);
    report(plan, samples, NULL);
}

void fetch_add(const struct plan *plan) { update(plan, fetch_add_round); }

void accumulate(const struct plan *plan) { update(plan, accumulate_round); }

void strided_get(const struct plan *plan) { update(plan, strided_get_round); }
