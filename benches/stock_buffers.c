// Preloaded on the hosts of a stock testbed: cuts requests for socket buffers as the usual net.core.rmem_max and
// wmem_max would. Those two belong to the whole machine, so a network namespace can't lower them.
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const int most = STOCK_BUFFER;

int setsockopt(int socket, int level, int name, const void *value, socklen_t len) {
  int is_size = level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF);
  if (is_size && value && len >= sizeof most && *(const unsigned *)value > (unsigned)most) {
    value = &most;
    len = sizeof most;
  }
  return syscall(SYS_setsockopt, socket, level, name, value, len);
}
