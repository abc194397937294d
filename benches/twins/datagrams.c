/* Bare UDP with no protocol: what three ways of handing bytes to the kernel cost at each end.
 *
 *   datagrams receive|send ADDRESS staged|gathered|zero-copy MTU
 *
 * Each datagram is a 27-byte header and a piece of a 16 MiB buffer, in offload batches. `staged` copies
 * the pieces to or from one block, as Rankwire does. `gathered` names them in iovecs. `zero-copy` lets the
 * kernel keep the staged block. Start the receiver first. Each end prints its speed while it was busy. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

enum { HEADER = 27, IP_AND_UDP = 28, BATCH = 65507, MOST_SEGMENTS = 64, BUFFER = 16 << 20, PAGE = 4096, PORT = 7000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void set_option(int socket, int level, int name, int value) {
    if (setsockopt(socket, level, name, &value, sizeof value)) err(1, "socket option %d", name);
}

static void drop_completions(int socket) {
    char control[256];
    while (recvmsg(socket, &(struct msghdr){.msg_control = control, .msg_controllen = sizeof control},
                   MSG_ERRQUEUE | MSG_DONTWAIT) >= 0) {}
}

int main(int count, char **words) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int segment = count == 5 ? atoi(words[4]) - IP_AND_UDP : 0;
    if (segment < BATCH / MOST_SEGMENTS || segment > BATCH || inet_pton(AF_INET, words[2], &address.sin_addr) != 1)
        errx(2, "usage: datagrams receive|send ADDRESS staged|gathered|zero-copy MTU");
    bool sends = !strcmp(words[1], "send"), gathers = !strcmp(words[3], "gathered");
    int flags = !sends ? MSG_DONTWAIT : !strcmp(words[3], "zero-copy") ? MSG_ZEROCOPY : 0;
    size_t segments = BATCH / segment, piece = segment - HEADER;

    int link = socket(AF_INET, SOCK_DGRAM, 0);
    set_option(link, SOL_SOCKET, sends ? SO_SNDBUFFORCE : SO_RCVBUFFORCE, BUFFER);
    set_option(link, SOL_SOCKET, SO_ZEROCOPY, 1);
    set_option(link, SOL_UDP, sends ? UDP_SEGMENT : UDP_GRO, sends ? segment : 1);
    if ((sends ? connect : bind)(link, (struct sockaddr *)&address, sizeof address)) err(1, "%s", words[2]);

    /* The block starts in the middle of a page, where no CPU copies slowly. */
    static char buffer[BUFFER], headers[MOST_SEGMENTS][HEADER];
    char *block = (char *)aligned_alloc(PAGE, 32 * PAGE) + PAGE / 2;
    memset(buffer, 1, sizeof buffer);
    double start = now(), began, busy = 0, total = 0;
    for (size_t batch = 0; (began = now()) < start + (sends ? 0.4 : 0.6);) {
        char *pieces = buffer + batch % (BUFFER / BATCH) * BATCH;
        struct iovec parts[2 * MOST_SEGMENTS];
        parts[0] = (struct iovec){block, segments * segment};
        for (size_t i = 0; i < segments; i++) {
            if (gathers) parts[2 * i] = (struct iovec){headers[i], HEADER};
            if (gathers) parts[2 * i + 1] = (struct iovec){pieces + i * piece, piece};
            if (!gathers && sends) memcpy(block + i * segment + HEADER, pieces + i * piece, piece);
        }
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = gathers ? 2 * segments : 1};
        ssize_t moved = sends ? sendmsg(link, &message, flags) : recvmsg(link, &message, flags);
        if (flags == MSG_ZEROCOPY && (moved < 0 || batch % 16 == 0)) drop_completions(link);
        if (moved <= 0) continue;
        for (size_t i = 0; i < segments && !gathers && !sends; i++)
            memcpy(pieces + i * piece, block + i * segment + HEADER, piece);
        batch++;
        total += moved;
        busy += now() - began;
    }
    printf("%s, %s: %.0f MB/s\n", words[1], words[3], total / busy / 1e6);
}
