/* The link over bare TCP sockets: what the kernel can do with no library above it. Nothing is framed or matched,
 * so each tag has its own socket and receives must be posted in the order, and with the lengths, of the sends.
 *
 * TWIN_RANK is this rank, and TWIN_HOSTS lists every rank's IPv4 address. A waiting rank polls its sockets, or
 * sleeps in the kernel if TWIN_SLEEP is set. */
#include "twin.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { CONTROL = FIRST_FREE_TAG, READS, LANES, MOST_RANKS = 64, PORT = 7700, LOADED_IN_FLIGHT = 32 << 10 };

const bool link_copies_own_block = false;

static int sockets[MOST_RANKS][LANES];
static bool sleeps, bounds_stream;
static request *unfinished; /* oldest first; only one thread at a time uses it */

static int checked(int result, const char *what) {
    if (result < 0) fail("%s: %s", what, strerror(errno));
    return result;
}

static void set_option(int socket, int level, int name) {
    checked(setsockopt(socket, level, name, &(int){1}, sizeof(int)), "setsockopt");
}

static void write_all(int socket, const void *data, size_t bytes) {
    if (send(socket, data, bytes, 0) != (ssize_t)bytes) fail("a peer has gone");
}

static void read_all(int socket, void *data, size_t bytes) {
    if (recv(socket, data, bytes, MSG_WAITALL) != (ssize_t)bytes) fail("a peer has gone");
}

static int connect_to(const struct sockaddr_in *address) {
    for (double end = now() + 10; now() < end; usleep(2000)) {
        int connection = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
        if (connect(connection, (const struct sockaddr *)address, sizeof *address) == 0) return connection;
        close(connection);
    }
    fail("a peer did not listen within 10 s");
}

void link_open(const char *case_name) {
    struct sockaddr_in addresses[MOST_RANKS];
    if (!getenv("TWIN_RANK") || !getenv("TWIN_HOSTS")) fail("set TWIN_RANK and TWIN_HOSTS");
    rank = atoi(getenv("TWIN_RANK"));
    for (char *rest = strdup(getenv("TWIN_HOSTS")); rest; ranks++) {
        if (ranks == MOST_RANKS) fail("TWIN_HOSTS lists more than %d ranks", MOST_RANKS);
        addresses[ranks] = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(PORT + ranks)};
        if (!inet_aton(strsep(&rest, ","), &addresses[ranks].sin_addr)) fail("TWIN_HOSTS holds a bad address");
    }
    if (rank < 0 || rank >= ranks) fail("TWIN_RANK is not in TWIN_HOSTS");
    sleeps = getenv("TWIN_SLEEP") || !strcmp(case_name, "overlap");
    bounds_stream = !strcmp(case_name, "loaded");

    int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    set_option(listener, SOL_SOCKET, SO_REUSEADDR);
    checked(bind(listener, (struct sockaddr *)&addresses[rank], sizeof *addresses), "bind");
    checked(listen(listener, MOST_RANKS * LANES), "listen");
    for (int i = 0; i < (ranks - 1) * LANES; i++) {
        int peer = i / LANES, connection;
        unsigned hello[2] = {rank, i % LANES};
        if (peer < rank) {
            write_all(connection = connect_to(&addresses[peer]), hello, sizeof hello);
        } else {
            read_all(connection = checked(accept(listener, NULL, NULL), "accept"), hello, sizeof hello);
            if (hello[0] >= (unsigned)ranks || hello[1] >= LANES) fail("a stranger connected");
            peer = hello[0];
        }
        set_option(connection, IPPROTO_TCP, TCP_NODELAY);
        sockets[peer][hello[1]] = connection;
    }
    close(listener);
}

void link_close(void) { barrier(); }

static void move_bytes(request *transfer) {
    size_t bytes = transfer->left;
    if (bounds_stream && transfer->sending && bytes > sizeof(word)) {
        int in_flight;
        checked(ioctl(transfer->socket, SIOCOUTQ, &in_flight), "SIOCOUTQ");
        if (in_flight > LOADED_IN_FLIGHT / 2) return;
        if (bytes > LOADED_IN_FLIGHT / 2) bytes = LOADED_IN_FLIGHT / 2;
    }
    ssize_t moved = transfer->sending ? send(transfer->socket, transfer->at, bytes, MSG_DONTWAIT)
                                      : recv(transfer->socket, transfer->at, bytes, MSG_DONTWAIT);
    if (moved < 0 && errno == EAGAIN) return;
    if (moved <= 0) fail("a peer has gone");
    transfer->at += moved;
    transfer->left -= moved;
}

/* Advances the oldest transfer in each direction of each socket, or of one, and lists those that must wait. */
static size_t advance(int only_socket, struct pollfd *blocked) {
    size_t count = 0;
    for (request **link = &unfinished, *transfer; (transfer = *link);) {
        short event = transfer->sending ? POLLOUT : POLLIN;
        bool skipped = only_socket >= 0 && transfer->socket != only_socket;
        for (size_t i = 0; i < count; i++) skipped |= blocked[i].fd == transfer->socket && blocked[i].events == event;
        if (!skipped) move_bytes(transfer);
        if (!skipped && transfer->left) blocked[count++] = (struct pollfd){transfer->socket, event, 0};
        if (transfer->left) link = &transfer->next;
        else *link = transfer->next;
    }
    return count;
}

static void start(int peer, int lane, bool sending, void *data, size_t len, request *pending) {
    *pending = (request){sockets[peer][lane], sending, data, len * sizeof(word), NULL};
    if (!len) return;
    request **link = &unfinished;
    while (*link) link = &(*link)->next;
    *link = pending;
    if (sending) test(pending);
}

static int lane_of(int tag) {
    if (tag >= FIRST_FREE_TAG) fail("this case needs tags, which bare sockets lack");
    return tag;
}

void start_send(int peer, int tag, word *data, size_t len, request *pending) {
    start(peer, lane_of(tag), true, data, len, pending);
}

void start_recv(int peer, int tag, word *data, size_t len, request *pending) {
    start(peer, lane_of(tag), false, data, len, pending);
}

bool test(request *pending) {
    struct pollfd blocked[2];
    if (pending->left) advance(pending->socket, blocked);
    return !pending->left;
}

void wait_all(size_t count, request *pending) {
    struct pollfd blocked[2 * MOST_RANKS * LANES];
    for (size_t i = 0; i < count; i++)
        while (pending[i].left) {
            size_t waiting = advance(-1, blocked);
            if (!sleeps || !pending[i].left) continue;
            if (unfinished->next || unfinished->sending) {
                poll(blocked, waiting, -1);
            } else { /* A lone receive sleeps in one system call. */
                read_all(unfinished->socket, unfinished->at, unfinished->left);
                unfinished->left = 0;
                unfinished = NULL;
            }
        }
}

static void transfer(int peer, int lane, bool sending, void *data, size_t len) {
    request pending;
    start(peer, lane, sending, data, len, &pending);
    wait_all(1, &pending);
}

void send_words(int peer, int tag, word *data, size_t len) { transfer(peer, lane_of(tag), true, data, len); }

void recv_words(int peer, int tag, word *data, size_t len) { transfer(peer, lane_of(tag), false, data, len); }

void cancel(request *pending) {
    (void)pending;
    fail("bare sockets cannot cancel");
}

void keep_largest(double *values, size_t count) {
    if (rank != 0) {
        transfer(0, CONTROL, true, values, count);
        transfer(0, CONTROL, false, values, count);
        return;
    }
    double *theirs = zeroed(count, sizeof(double));
    for (int peer = 1; peer < ranks; peer++) {
        transfer(peer, CONTROL, false, theirs, count);
        for (size_t i = 0; i < count; i++)
            if (theirs[i] > values[i]) values[i] = theirs[i];
    }
    for (int peer = 1; peer < ranks; peer++) transfer(peer, CONTROL, true, values, count);
    free(theirs);
}

void barrier(void) { keep_largest(&(double){0}, 1); }

/* Rank 1 serves its window to rank 0 from a thread that sleeps in recv. An empty read ends it. */
static word *window;
static size_t window_len;
static pthread_t server;

static void *serve_reads(void *unused) {
    for (word range[2];;) {
        read_all(sockets[0][READS], range, sizeof range);
        if (!range[1]) return unused;
        if (range[0] > window_len || range[1] > window_len - range[0]) fail("a read lies outside the window");
        write_all(sockets[0][READS], window + range[0], range[1] * sizeof(word));
    }
}

word *open_window(size_t len) { return window = zeroed(window_len = len, sizeof(word)); }

void publish_window(void) {
    if (rank == 1 && pthread_create(&server, NULL, serve_reads, NULL)) fail("cannot start a thread");
    barrier();
}

void read_window(int owner, size_t offset, word *data, size_t len) {
    if (rank != 0 || owner != 1) fail("over bare sockets only rank 0 reads, and only from rank 1");
    transfer(1, READS, true, (word[]){offset, len}, 2);
    transfer(1, READS, false, data, len);
}

void close_window(void) {
    if (rank == 0) read_window(1, 0, NULL, 0);
    if (rank == 1) pthread_join(server, NULL);
    free(window);
}
