/* What all cases share: payloads, fixed arithmetic, the loop that is bounded by time, and the report. */
#include "twin.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int rank, ranks;

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fprintf(stderr, "rank %d: ", rank);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    exit(1);
}

void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("out of memory");
    return memory;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

struct payload payload(int source, size_t index) { return (struct payload){((word)source << 12) + index + 1, 1}; }

word payload_word(struct payload payload, size_t index) {
    return payload.seed * 0x1010101 + payload.copies * index * 0x10003;
}

void fill(struct payload payload, word *data, size_t len) {
    for (size_t i = 0; i < len; i++) data[i] = payload_word(payload, i);
}

void stamp(struct payload payload, word round, word *data, size_t len) {
    data[0] = data[len - 1] = payload_word(payload, round);
}

void check_stamp(struct payload payload, word round, const word *data, size_t len) {
    word expected = payload_word(payload, round);
    if (data[0] != expected || data[len - 1] != expected) fail("wrong stamp in round %zu", (size_t)round);
}

void check_body(struct payload payload, const word *data, size_t len) {
    for (size_t i = 1; i + 1 < len; i++)
        if (data[i] != payload_word(payload, i)) fail("wrong payload at word %zu of %zu", i, len);
}

void arithmetic(double steps) {
    static volatile double kept = 0.5;
    double value = kept;
    for (uint64_t left = steps; left; left--) value = value * 0.999999 + 1e-6;
    kept = value;
}

double arithmetic_steps_per_second(void) {
    const double steps = 5e5;
    struct samples runs = {0};
    barrier();
    for (int i = 0; i < 9; i++) {
        double start = now();
        arithmetic(steps);
        add_sample(&runs, now() - start);
    }
    double speed = steps / quantile(runs, 0.5);
    free(runs.seconds);
    return speed;
}

void add_sample(struct samples *samples, double seconds) {
    bool full = (samples->count & (samples->count - 1)) == 0;
    if (full && !(samples->seconds = realloc(samples->seconds, (2 * samples->count + 1) * sizeof(double))))
        fail("out of memory");
    samples->seconds[samples->count++] = seconds;
}

static double smaller(double a, double b) { return a < b ? a : b; }

static struct samples run_for(double seconds, size_t least, size_t most, double (*round)(void *, word), void *state,
                              word *number) {
    struct samples samples = {0};
    double start = now(), batch = least;
    while (batch >= 1) {
        for (size_t i = batch; i; i--) add_sample(&samples, round(state, (*number)++));
        double spent = now() - start, fitting = (seconds - spent) / spent * samples.count;
        batch = rank == 0 ? smaller(smaller(2 * batch, fitting + 0.5), most - samples.count) : 0;
        keep_largest(&batch, 1);
    }
    return samples;
}

struct samples measure(const struct plan *plan, double (*round)(void *, word), void *state) {
    word number = 0;
    free(run_for(plan->seconds / 10, 1, plan->rounds / 10 + 1, round, state, &number).seconds);
    struct samples samples = run_for(plan->seconds, smaller(3, plan->rounds), plan->rounds, round, state, &number);
    keep_largest(samples.seconds, samples.count);
    return samples;
}

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double quantile(struct samples samples, double share) {
    qsort(samples.seconds, samples.count, sizeof(double), ascending);
    size_t index = share * samples.count;
    return samples.seconds[index < samples.count ? index : samples.count - 1];
}

double mean(struct samples samples) {
    double sum = 0;
    for (size_t i = 0; i < samples.count; i++) sum += samples.seconds[i];
    return sum / samples.count;
}

void report(const struct plan *plan, struct samples samples, ...) {
    if (rank == 0) {
        printf("{\"case\":\"%s\",\"size\":%zu,\"ranks\":%d", plan->name, plan->size, ranks);
        if (plan->of != COLLECTIVES) printf(",\"of\":\"%s\"", collective_names[plan->of]);
        printf(",\"samples\":%zu,\"p50_us\":%g,\"p99_us\":%g,\"max_us\":%g,\"mean_us\":%g", samples.count,
               quantile(samples, 0.5) * 1e6, quantile(samples, 0.99) * 1e6, quantile(samples, 1) * 1e6,
               mean(samples) * 1e6);
        va_list figures;
        va_start(figures, samples);
        for (const char *name; (name = va_arg(figures, const char *));)
            printf(",\"%s\":%g", name, va_arg(figures, double));
        va_end(figures);
        puts("}");
        fflush(stdout);
    }
    free(samples.seconds);
}
