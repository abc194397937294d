/* Reads of another rank's memory while that rank computes. */
#include "twin.h"

#include <stdlib.h>
#include <string.h>

enum { ENTRIES = 1024 };
static const double COMPUTE_SECONDS = 200e-6;

static void read_entry(int owner, size_t entry, word *data, size_t len, struct samples *samples) {
    double start = now();
    read_window(owner, entry * len, data, len);
    if (samples) add_sample(samples, now() - start);
    for (size_t i = 0; i < len; i++)
        if (data[i] != payload_word(payload(owner, 0), entry * len + i)) fail("wrong value read from rank %d", owner);
}

static struct samples from_all_ranks(struct samples own) {
    double *counts = zeroed(ranks, sizeof(double));
    counts[rank] = own.count;
    keep_largest(counts, ranks);
    size_t offset = 0, total = 0;
    for (int i = 0; i < ranks; total += counts[i++])
        if (i == rank) offset = total;
    struct samples all = {zeroed(total, sizeof(double)), total};
    if (own.count) memcpy(all.seconds + offset, own.seconds, own.count * sizeof(double));
    keep_largest(all.seconds, total);
    free(counts);
    free(own.seconds);
    return all;
}

static void probe(const struct plan *plan, bool all_read) {
    size_t len = plan->size / sizeof(word);
    bool reads = all_read || rank == 0;
    word *data = zeroed(len, sizeof(word)), key = rank;
    struct samples samples = {0};
    fill(payload(rank, 0), open_window(ENTRIES * len), ENTRIES * len);
    publish_window();
    for (int owner = 0; reads && owner < ranks; owner++)
        if (owner != rank) read_entry(owner, 0, data, len, NULL);
    double speed = arithmetic_steps_per_second();
    barrier();
    if (!reads) arithmetic(1.1 * plan->seconds * speed);
    for (double end = now() + plan->seconds; reads && (now() < end || !samples.count);) {
        arithmetic(COMPUTE_SECONDS * speed);
        key = key * 6364136223846793005 + 1442695040888963407;
        int owner = all_read ? (key >> 48) % ranks : 1;
        read_entry(owner, (key >> 32) % ENTRIES, data, len, owner == rank ? NULL : &samples);
    }
    barrier();
    close_window();
    free(data);
    report(plan, from_all_ranks(samples), NULL);
}

void busy_read(const struct plan *plan) { probe(plan, false); }

void hashtable(const struct plan *plan) { probe(plan, true); }
