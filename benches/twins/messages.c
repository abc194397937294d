/* The point-to-point cases. */
#include "twin.h"

#include <stdlib.h>

/* Messages of one length that are in flight together. Slot i holds payload i of its sender. */
struct slots {
    size_t count, len;
    word **data;
    request *pending;
};

static struct slots new_slots(size_t count, size_t len, bool outgoing) {
    struct slots slots = {count, len, zeroed(count, sizeof(word *)), zeroed(count, sizeof(request))};
    for (size_t i = 0; i < count; i++) {
        slots.data[i] = zeroed(len, sizeof(word));
        if (outgoing) fill(payload(rank, i), slots.data[i], len);
    }
    return slots;
}

static void free_slots(struct slots slots) {
    for (size_t i = 0; i < slots.count; i++) free(slots.data[i]);
    free(slots.data);
    free(slots.pending);
}

static void send_slot(struct slots *slots, size_t i, int peer, int tag, word round) {
    stamp(payload(rank, i), round, slots->data[i], slots->len);
    start_send(peer, tag, slots->data[i], slots->len, &slots->pending[i]);
}

static void recv_slot(struct slots *slots, size_t i, int peer, int tag) {
    start_recv(peer, tag, slots->data[i], slots->len, &slots->pending[i]);
}

struct exchange {
    struct slots out, in;
    double steps;
};

static double latency_round(void *state, word round) {
    struct exchange *both = state;
    word *out = both->out.data[0], *in = both->in.data[0];
    size_t len = both->out.len;
    double seconds = 0;
    stamp(payload(rank, 0), round, out, len);
    if (rank == 0) {
        double start = now();
        send_words(1, DATA, out, len);
        recv_words(1, DATA, in, len);
        seconds = (now() - start) / 2;
    } else {
        recv_words(0, DATA, in, len);
        send_words(0, DATA, out, len);
    }
    check_stamp(payload(1 - rank, 0), round, in, len);
    return seconds;
}

void latency(const struct plan *plan) {
    size_t len = plan->size / sizeof(word);
    struct exchange both = {new_slots(1, len, true), new_slots(1, len, false), 0};
    struct samples samples = measure(plan, latency_round, &both);
    check_body(payload(1 - rank, 0), both.in.data[0], len);
    report(plan, samples, NULL);
    free_slots(both.out);
    free_slots(both.in);
}

static double window_round(void *state, word round) {
    struct slots *slots = state;
    word answer = round;
    if (rank == 0) {
        double start = now();
        for (size_t i = 0; i < slots->count; i++) send_slot(slots, i, 1, DATA, round);
        wait_all(slots->count, slots->pending);
        recv_words(1, PING, &answer, 1);
        return now() - start;
    }
    for (size_t i = 0; i < slots->count; i++) recv_slot(slots, i, 0, DATA);
    wait_all(slots->count, slots->pending);
    for (size_t i = 0; i < slots->count; i++) check_stamp(payload(0, i), round, slots->data[i], slots->len);
    send_words(0, PING, &answer, 1);
    return 0;
}

static void windows(const struct plan *plan, size_t most) {
    size_t fitting = (16 << 20) / plan->size, count = fitting < 1 ? 1 : fitting > most ? most : fitting;
    struct slots slots = new_slots(count, plan->size / sizeof(word), rank == 0);
    struct samples samples = measure(plan, window_round, &slots);
    for (size_t i = 0; i < count; i++) check_body(payload(0, i), slots.data[i], slots.len);
    double per_second = count / mean(samples);
    report(plan, samples, "mb_per_s", per_second * plan->size / 1e6, "messages_per_s", per_second, NULL);
    free_slots(slots);
}

void bandwidth(const struct plan *plan) { windows(plan, 64); }

void rate(const struct plan *plan) { windows(plan, 256); }

static double matching_round(void *state, word round) {
    struct slots *posted = state;
    size_t i = (round * 0x9e3779b97f4a7c15 >> 32) % posted->count;
    word message = payload_word(payload(0, i), round);
    if (rank == 0) {
        double start = now();
        send_words(1, FIRST_FREE_TAG + i, &message, 1);
        message = 0;
        recv_words(1, PING, &message, 1);
        double seconds = (now() - start) / 2;
        check_stamp(payload(0, i), round, &message, 1);
        return seconds;
    }
    wait_all(1, &posted->pending[i]);
    message = *posted->data[i];
    recv_slot(posted, i, 0, FIRST_FREE_TAG + i);
    send_words(0, PING, &message, 1);
    return 0;
}

void matching(const struct plan *plan) {
    struct slots posted = new_slots(plan->size, 1, false);
    for (size_t i = 0; rank == 1 && i < posted.count; i++) recv_slot(&posted, i, 0, FIRST_FREE_TAG + i);
    barrier();
    report(plan, measure(plan, matching_round, &posted), NULL);
    for (size_t i = 0; rank == 1 && i < posted.count; i++) cancel(&posted.pending[i]);
    free_slots(posted);
}

static double incast_round(void *state, word round) {
    struct slots *slots = state;
    barrier();
    double start = now();
    if (rank != 0) send_slot(slots, 0, 0, DATA, round);
    for (size_t i = 0; rank == 0 && i < slots->count; i++) recv_slot(slots, i, i + 1, DATA);
    wait_all(slots->count, slots->pending);
    double seconds = now() - start;
    for (size_t i = 0; rank == 0 && i < slots->count; i++)
        check_stamp(payload(i + 1, 0), round, slots->data[i], slots->len);
    return seconds;
}

void incast(const struct plan *plan) {
    struct slots slots = new_slots(rank == 0 ? ranks - 1 : 1, plan->size / sizeof(word), rank != 0);
    struct samples samples = measure(plan, incast_round, &slots);
    for (size_t i = 0; rank == 0 && i < slots.count; i++) check_body(payload(i + 1, 0), slots.data[i], slots.len);
    report(plan, samples, "mb_per_s", (ranks - 1) * plan->size / mean(samples) / 1e6, NULL);
    free_slots(slots);
}

static int other(size_t index) { return index + ((int)index >= rank); }

static struct payload from_other(size_t index) { return payload(other(index), rank - (other(index) < rank)); }

static double all_pairs_round(void *state, word round) {
    struct exchange *both = state;
    size_t others = ranks - 1;
    barrier();
    double start = now();
    for (size_t i = 0; i < others; i++) recv_slot(&both->in, i, other(i), DATA);
    for (size_t i = 0; i < others; i++) send_slot(&both->out, i, other(i), DATA, round);
    wait_all(others, both->in.pending);
    wait_all(others, both->out.pending);
    double seconds = now() - start;
    for (size_t i = 0; i < others; i++) check_stamp(from_other(i), round, both->in.data[i], both->in.len);
    return seconds;
}

void all_pairs(const struct plan *plan) {
    size_t len = plan->size / sizeof(word), others = ranks - 1;
    struct exchange both = {new_slots(others, len, true), new_slots(others, len, false), 0};
    struct samples samples = measure(plan, all_pairs_round, &both);
    for (size_t i = 0; i < others; i++) check_body(from_other(i), both.in.data[i], len);
    report(plan, samples, "mb_per_s", others * plan->size / mean(samples) / 1e6, NULL);
    free_slots(both.out);
    free_slots(both.in);
}

enum { NEIGHBOURS = 26 };

static int ahead(size_t direction) { return (rank + 1 + direction % (ranks - 1)) % ranks; }

static int behind(size_t direction) { return (rank + ranks - 1 - direction % (ranks - 1)) % ranks; }

static double halo_round(void *state, word round) {
    struct exchange *both = state;
    double start = now();
    for (size_t i = 0; i < NEIGHBOURS; i++) recv_slot(&both->in, i, behind(i), FIRST_FREE_TAG + i);
    for (size_t i = 0; i < NEIGHBOURS; i++) send_slot(&both->out, i, ahead(i), FIRST_FREE_TAG + i, round);
    arithmetic(both->steps);
    wait_all(NEIGHBOURS, both->in.pending);
    wait_all(NEIGHBOURS, both->out.pending);
    for (size_t i = 0; i < NEIGHBOURS; i++) check_stamp(payload(behind(i), i), round, both->in.data[i], both->in.len);
    return rank == 0 ? now() - start : 0;
}

void halo(const struct plan *plan) {
    const double gigabit_bytes_per_second = 119.5e6;
    size_t len = plan->size / sizeof(word);
    double compute = NEIGHBOURS * plan->size / gigabit_bytes_per_second;
    struct exchange both = {new_slots(NEIGHBOURS, len, true), new_slots(NEIGHBOURS, len, false),
                            compute * arithmetic_steps_per_second()};
    struct samples samples = measure(plan, halo_round, &both);
    for (size_t i = 0; i < NEIGHBOURS; i++) check_body(payload(behind(i), i), both.in.data[i], len);
    report(plan, samples, "compute_us", compute * 1e6, "steps_per_s", 1 / mean(samples), NULL);
    free_slots(both.out);
    free_slots(both.in);
}

void startup(const struct plan *plan) {
    struct samples samples = {0};
    double start = now(), last = rank;
    keep_largest(&last, 1);
    if (last != ranks - 1) fail("the allreduce gave %g as the last rank", last);
    add_sample(&samples, now() - start);
    report(plan, samples, NULL);
}
