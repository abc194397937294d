/* Several threads of rank 0 send 8 B messages at once, and one thread of rank 1 receives them.
 * Thread t of n sends the numbers t, t + n, t + 2n and so on, so the receiver can check each thread's order. */
#include "twin.h"

#include <pthread.h>

enum { MOST_THREADS = 256, WINDOW = 256, WINDOWS = 256 };

struct sender {
    pthread_t thread;
    word first;
    size_t threads;
};

static size_t round_length(size_t threads) { return WINDOWS / threads * threads * WINDOW; }

static void *send_share(void *state) {
    const struct sender *sender = state;
    word number = sender->first, data[WINDOW];
    request pending[WINDOW];
    for (size_t left = WINDOWS / sender->threads; left; left--) {
        for (size_t i = 0; i < WINDOW; i++, number += sender->threads) {
            data[i] = number;
            start_send(1, DATA, &data[i], 1, &pending[i]);
        }
        wait_all(WINDOW, pending);
    }
    return NULL;
}

static void receive_all(word first, size_t threads) {
    word due[MOST_THREADS], data[WINDOW];
    request pending[WINDOW];
    for (size_t i = 0; i < threads; i++) due[i] = first + i;
    for (size_t left = round_length(threads) / WINDOW; left; left--) {
        for (size_t i = 0; i < WINDOW; i++) start_recv(0, DATA, &data[i], 1, &pending[i]);
        wait_all(WINDOW, pending);
        for (size_t i = 0; i < WINDOW; i++) {
            word *next = &due[data[i] % threads];
            if (data[i] != *next) fail("message %zu came where %zu was due", (size_t)data[i], (size_t)*next);
            *next += threads;
        }
    }
}

static double threads_round(void *state, word round) {
    size_t threads = *(size_t *)state;
    word first = round * round_length(threads), answer = 0;
    if (rank != 0) {
        receive_all(first, threads);
        send_words(0, PING, &answer, 1);
        return 0;
    }
    struct sender senders[MOST_THREADS];
    double start = now();
    for (size_t i = 0; i < threads; i++) {
        senders[i] = (struct sender){.first = first + i, .threads = threads};
        if (pthread_create(&senders[i].thread, NULL, send_share, &senders[i])) fail("cannot start a thread");
    }
    for (size_t i = 0; i < threads; i++) pthread_join(senders[i].thread, NULL);
    recv_words(1, PING, &answer, 1);
    return now() - start;
}

void threads_rate(const struct plan *plan) {
    size_t threads = plan->size;
    if (ranks != 2 || threads < 1 || threads > MOST_THREADS) fail("threads needs 2 ranks, and 1 to %d threads", MOST_THREADS);
    struct samples samples = measure(plan, threads_round, &threads);
    report(plan, samples, "messages_per_s", round_length(threads) / mean(samples), NULL);
}
