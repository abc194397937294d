/* Collectives, alone and beside arithmetic. A size is that of one block: what one rank has for one other. */
#include "twin.h"

#include <stdlib.h>
#include <string.h>

struct operation {
    enum collective kind;
    size_t block, out_blocks, in_blocks;
    word *out, *in;
    bool split;   /* started and finished by separate calls */
    double steps; /* of arithmetic between the two */
};

static struct payload expected(const struct operation *operation, size_t block) {
    struct payload sum = {0, ranks};
    switch (operation->kind) {
    case ALLREDUCE:
        for (int source = 0; source < ranks; source++) sum.seed += payload(source, 0).seed;
        return sum;
    case ALLTOALL: return payload(block, rank);
    case SCATTER: return payload(0, rank);
    default: return payload(block, 0);
    }
}

static bool filled(const struct operation *operation, size_t block) {
    bool own = operation->kind > BROADCAST && block == (size_t)rank;
    return link_copies_own_block || !own;
}

/* Allreduce and broadcast work in place. */
static word *source_of(const struct operation *operation) {
    return operation->kind == BROADCAST ? operation->in : operation->out;
}

static struct operation new_operation(const struct plan *plan) {
    size_t at_root = rank == 0, all = ranks;
    const size_t blocks[COLLECTIVES][2] = {
        [ALLREDUCE] = {1, 1},    [BROADCAST] = {at_root, 1},     [ALLGATHER] = {1, all},
        [ALLTOALL] = {all, all}, [GATHERV] = {1, at_root * all}, [SCATTER] = {at_root * all, 1},
        [GATHER] = {1, at_root * all}, [BARRIER] = {0, 0}};
    struct operation operation = {.kind = plan->of, .block = plan->size / sizeof(word),
                                  .out_blocks = blocks[plan->of][0], .in_blocks = blocks[plan->of][1]};
    operation.out = zeroed(operation.out_blocks * operation.block, sizeof(word));
    operation.in = zeroed(operation.in_blocks * operation.block, sizeof(word));
    for (size_t i = 0; i < operation.out_blocks; i++)
        fill(payload(rank, i), source_of(&operation) + i * operation.block, operation.block);
    return operation;
}

static void check_and_free(struct operation *operation) {
    for (size_t i = 0; i < operation->in_blocks; i++)
        if (filled(operation, i)) check_body(expected(operation, i), operation->in + i * operation->block, operation->block);
    free(operation->out);
    free(operation->in);
}

static double collective_round(void *state, word round) {
    struct operation *operation = state;
    size_t block = operation->block;
    for (size_t i = 0; i < operation->out_blocks; i++) stamp(payload(rank, i), round, source_of(operation) + i * block, block);
    if (operation->kind == ALLREDUCE) {
        barrier();
        memcpy(operation->in, operation->out, block * sizeof(word));
    }
    barrier();
    double start = now();
    if (operation->split) {
        start_collective(operation->kind, operation->out, operation->in, block);
        arithmetic(operation->steps);
        finish_collective();
    } else {
        run_collective(operation->kind, operation->out, operation->in, block);
    }
    double seconds = now() - start;
    for (size_t i = 0; i < operation->in_blocks; i++)
        if (filled(operation, i)) check_stamp(expected(operation, i), round, operation->in + i * block, block);
    return seconds;
}

void collectives(const struct plan *plan) {
    struct operation operation = new_operation(plan);
    struct samples samples = measure(plan, collective_round, &operation);
    check_and_free(&operation);
    report(plan, samples, NULL);
}

void overlap(const struct plan *plan) {
    struct operation operation = new_operation(plan);
    operation.split = true;
    struct samples by_itself = measure(plan, collective_round, &operation);
    double alone = quantile(by_itself, 0.5);
    free(by_itself.seconds);
    operation.steps = alone * arithmetic_steps_per_second();
    struct samples both = measure(plan, collective_round, &operation);
    check_and_free(&operation);
    report(plan, both, "alone_us", alone * 1e6, "overlap_percent", 100 * (2 - quantile(both, 0.5) / alone), NULL);
}
