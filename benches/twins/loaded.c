/* Round trips beside a stream, on one thread that tests its requests in turn. */
#include "twin.h"

#include <stdlib.h>

static const word LAST = UINT64_MAX;

struct stream {
    word *data;
    request pending;
    size_t len, count, started, finished;
    double ended;
};

static bool advance_stream(struct stream *stream) {
    if (stream->finished == stream->count) return true;
    if (stream->started == stream->finished) {
        if (rank == 0) stamp(payload(0, 0), stream->started, stream->data, stream->len);
        (rank == 0 ? start_send : start_recv)(1 - rank, DATA, stream->data, stream->len, &stream->pending);
        stream->started++;
    }
    if (test(&stream->pending)) {
        check_stamp(payload(0, 0), stream->finished++, stream->data, stream->len);
        stream->ended = now();
    }
    return stream->finished == stream->count;
}

static void send_pings(struct stream *stream, const struct plan *plan, struct samples *samples) {
    size_t most = 2 * plan->seconds / plan->period + 1, sent = 0, answered = 0;
    word *pings = zeroed(most, sizeof(word)), answer;
    request *pending = zeroed(most, sizeof(request)), answering;
    double start = now();
    for (bool streamed = false; !streamed || answered < sent;) {
        bool streaming = !streamed;
        streamed = advance_stream(stream);
        for (; streaming && sent < most && now() >= start + sent * plan->period; sent++) {
            if (answered == sent) start_recv(1, PING, &answer, 1, &answering);
            pings[sent] = sent;
            start_send(1, PING, &pings[sent], 1, &pending[sent]);
        }
        while (answered < sent && test(&answering)) {
            add_sample(samples, now() - (start + answered * plan->period));
            if (answer != answered) fail("wrong answer to a ping");
            wait_all(1, &pending[answered++]);
            if (answered < sent) start_recv(1, PING, &answer, 1, &answering);
        }
    }
    answer = LAST;
    send_words(1, PING, &answer, 1);
    free(pings);
    free(pending);
}

static void answer_pings(struct stream *stream) {
    word ping;
    request pending;
    start_recv(0, PING, &ping, 1, &pending);
    for (;;) {
        advance_stream(stream);
        while (test(&pending)) {
            if (ping == LAST) return;
            send_words(0, PING, &ping, 1);
            start_recv(0, PING, &ping, 1, &pending);
        }
    }
}

/* Streams for about `seconds` if it runs at `speed`, and gives the real speed in messages a second. */
static double run_stream(struct stream *stream, double seconds, double speed, const struct plan *plan,
                         struct samples *round_trips) {
    stream->count = seconds * speed + 1;
    stream->started = stream->finished = 0;
    barrier();
    double start = now();
    if (round_trips && rank == 0) send_pings(stream, plan, round_trips);
    if (round_trips && rank == 1) answer_pings(stream);
    while (!advance_stream(stream)) {}
    double spent = stream->ended - start;
    keep_largest(&spent, 1);
    return stream->count / spent;
}

void loaded(const struct plan *plan) {
    struct stream stream = {.data = zeroed(plan->size, 1), .len = plan->size / sizeof(word)};
    struct samples round_trips = {0};
    if (rank == 0) fill(payload(0, 0), stream.data, stream.len);
    double cold = run_stream(&stream, 0, 0, plan, NULL);
    double alone = run_stream(&stream, plan->seconds / 10, cold, plan, NULL);
    double beside = run_stream(&stream, plan->seconds, alone, plan, &round_trips);
    check_body(payload(0, 0), stream.data, stream.len);
    free(stream.data);
    report(plan, round_trips, "mb_per_s", beside * plan->size / 1e6, "alone_mb_per_s", alone * plan->size / 1e6, NULL);
}
