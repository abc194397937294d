/* Long collectives over bare sockets, each by the algorithm that meets the wire bound. A rank's block for itself is
 * no traffic, and is left alone. A started collective runs on a second thread, which sleeps between steps. */
#include "twin.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

/* A chain's last rank lags a piece for each hop: 6 hops of 16 KiB add 2% to 4 MiB. */
enum { STEP = (256 << 10) / sizeof(word), CHAIN_PIECE = (16 << 10) / sizeof(word) };

static size_t piece(size_t len, size_t at, size_t most) { return at >= len ? 0 : len - at < most ? len - at : most; }

static int around(int offset) { return ((rank + offset) % ranks + ranks) % ranks; }

static void exchange(int to, word *out, size_t out_len, int from, word *in, size_t in_len) {
    for (size_t at = 0; at < out_len || at < in_len; at += STEP) {
        request pending[2];
        start_send(to, DATA, out + at, piece(out_len, at, STEP), &pending[0]);
        start_recv(from, DATA, in + at, piece(in_len, at, STEP), &pending[1]);
        wait_all(2, pending);
    }
}

/* A block passes between a call for it and a receipt, so that the root's link carries one at a time and drops nothing. */
static void hand_over(int to, word *out, size_t len) {
    recv_words(to, PING, &(word){0}, 1);
    exchange(to, out, len, to, out, 0);
    recv_words(to, PING, &(word){0}, 1);
}

static void take_over(int from, word *in, size_t len) {
    send_words(from, PING, &(word){0}, 1);
    exchange(from, in, 0, from, in, len);
    send_words(from, PING, &(word){0}, 1);
}

static void ring_allreduce(word *data, size_t len) {
    size_t share = (len + ranks - 1) / ranks;
    static word *theirs;
    if (!(theirs = realloc(theirs, share * sizeof(word)))) fail("out of memory");
    for (int step = 0; step < 2 * (ranks - 1); step++) {
        size_t out = around(-step) * share, in = around(-step - 1) * share, in_len = piece(len, in, share);
        bool reducing = step < ranks - 1;
        exchange(around(1), data + out, piece(len, out, share), around(-1), reducing ? theirs : data + in, in_len);
        for (size_t i = 0; reducing && i < in_len; i++) data[in + i] += theirs[i];
    }
}

void run_collective(enum collective kind, word *out, word *in, size_t block) {
    bool gathers = kind == GATHER || kind == GATHERV;
    if (kind == BARRIER) barrier();
    if (kind == ALLREDUCE) ring_allreduce(in, block);
    for (size_t at = 0; kind == BROADCAST && at < block; at += CHAIN_PIECE) {
        if (rank > 0) recv_words(rank - 1, DATA, in + at, piece(block, at, CHAIN_PIECE));
        if (rank < ranks - 1) send_words(rank + 1, DATA, in + at, piece(block, at, CHAIN_PIECE));
    }
    for (int step = 1; step < ranks; step++) {
        int to = around(step), from = around(-step);
        word *passed_on = step == 1 ? out : in + around(1 - step) * block;
        if (kind == ALLGATHER) exchange(around(1), passed_on, block, around(-1), in + from * block, block);
        if (kind == ALLTOALL) exchange(to, out + to * block, block, from, in + from * block, block);
        if (kind == SCATTER && rank == 0) hand_over(step, out + step * block, block);
        if (kind == SCATTER && rank == step) take_over(0, in, block);
        if (gathers && rank == 0) take_over(step, in + step * block, block);
        if (gathers && rank == step) hand_over(0, out, block);
    }
}

static struct {
    enum collective kind;
    word *out, *in;
    size_t block;
} started;
static sem_t begun, ended;

static void *run_started(void *unused) {
    while (sem_wait(&begun) == 0) {
        run_collective(started.kind, started.out, started.in, started.block);
        sem_post(&ended);
    }
    return unused;
}

void start_collective(enum collective kind, word *out, word *in, size_t block) {
    static bool running;
    pthread_t thread;
    if (!running && (sem_init(&begun, 0, 0) || sem_init(&ended, 0, 0) || pthread_create(&thread, NULL, run_started, NULL)))
        fail("cannot start a thread");
    running = true;
    started.kind = kind, started.out = out, started.in = in, started.block = block;
    sem_post(&begun);
}

void finish_collective(void) { sem_wait(&ended); }
