/* The cases of `rankwire bench` in C, written once against a small link that mpi.c and sockets.c each provide.
 * Every case does what its namesake in cli/src/bench does, step for step, and prints the same JSON. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t word;

#ifdef TWIN_MPI
#include <mpi.h>
typedef MPI_Request request;
#else
typedef struct request {
    int socket;
    bool sending;
    char *at;
    size_t left;
    struct request *next;
} request;
#endif

enum tag { PING, DATA, FIRST_FREE_TAG };
enum collective { ALLREDUCE, BROADCAST, ALLGATHER, ALLTOALL, GATHERV, SCATTER, GATHER, BARRIER, COLLECTIVES };
extern const char *const collective_names[COLLECTIVES];

/* One measurement. */
struct plan {
    const char *name;
    enum collective of; /* COLLECTIVES where the case takes none */
    size_t size, rounds;
    double seconds, period;
};

/* The link. Lengths count words, and the root is rank 0. */
extern int rank, ranks;
extern const bool link_copies_own_block;
void link_open(const char *case_name);
void link_close(void);
void send_words(int peer, int tag, word *data, size_t len);
void recv_words(int peer, int tag, word *data, size_t len);
void start_send(int peer, int tag, word *data, size_t len, request *pending);
void start_recv(int peer, int tag, word *data, size_t len, request *pending);
bool test(request *pending);
void wait_all(size_t count, request *pending);
void cancel(request *pending);
void barrier(void);
void keep_largest(double *values, size_t count);
/* Allreduce and broadcast work in place on `in`. */
void run_collective(enum collective kind, word *out, word *in, size_t block);
void start_collective(enum collective kind, word *out, word *in, size_t block);
void finish_collective(void);
word *open_window(size_t len);
void publish_window(void);
void read_window(int owner, size_t offset, word *data, size_t len);
void close_window(void);

/* measure.c */
struct payload {
    word seed, copies;
};
struct samples {
    double *seconds;
    size_t count;
};
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
void *zeroed(size_t count, size_t size);
double now(void);
struct payload payload(int source, size_t index);
word payload_word(struct payload payload, size_t index);
void fill(struct payload payload, word *data, size_t len);
void stamp(struct payload payload, word round, word *data, size_t len);
void check_stamp(struct payload payload, word round, const word *data, size_t len);
void check_body(struct payload payload, const word *data, size_t len);
void arithmetic(double steps);
double arithmetic_steps_per_second(void);
void add_sample(struct samples *samples, double seconds);
struct samples measure(const struct plan *plan, double (*round)(void *state, word number), void *state);
double quantile(struct samples samples, double share);
double mean(struct samples samples);
/* After the samples come pairs of a name and a double, then NULL. */
__attribute__((sentinel)) void report(const struct plan *plan, struct samples samples, ...);

typedef void bench_case(const struct plan *plan);
bench_case latency, bandwidth, rate, matching, incast, all_pairs, halo, loaded, collectives, overlap, busy_read,
    hashtable, startup;
/* Only over MPI: the sockets link serves one thread, and has no datatypes. */
bench_case threads_rate, column, face, fetch_add, accumulate, strided_get, write_blocks, write_rows;
