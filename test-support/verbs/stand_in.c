// A stand-in for libibverbs.so.1. It has the limits of real NICs, and moves the bytes between the
// processes of one machine. It shows what Rankwire asks of a NIC, and nothing of its speed.
//
// The folder that it is loaded from is the fabric:
//
//   devices          a line for each: HOST (or *) NAME MODEL IPV4. Those of one /24 reach each other.
//   class/infiniband their folders in sysfs
//   calls            gains a line for each notable call: DEVICE CALL THREAD NUMBER NUMBER
//
// These files change its behaviour for as long as they exist:
//
//   routed           all subnets reach each other      old-kernel      fork withholds pinned pages
//   few-pairs        devices report 16 queue pairs     slow-pins       pinning over 1 MiB waits
//   cut-NAME         its packets are dropped           no-arp-NAME     it resolves no address
//   no-pairs-NAME    it makes no queue pair            no-pins-NAME    pinning over 1 MiB fails
//   hung-NAME        it connects, and then drops even its packets to itself
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port

enum { MIB = 1 << 20, PAGE = 4096, MOST = 1 << 14, MOST_DEVICES = 64, MOST_INLINE = 256 };

// None of them resizes a completion queue here, since some of each maker's drivers don't.
static const struct model {
  const char *name;
  int pairs, completions, shared_receives, most_inline, has_atomics, request_overhead;
} MODELS[] = {
    {"connectx", 131072, 4194303, 32767, MOST_INLINE, 1, 228},
    {"broadcom", 131073, 1048575, 65535, 96, 1, 32},
    {"intel", 131072, 1048575, 0, 101, 0, 32},
};

#include "fabric.h"

static struct device { struct ibv_device outer; const struct model *model; uint32_t ip; int is_ours; } devices[MOST_DEVICES];
static int device_count;

struct context { struct ibv_context outer; int device; };
struct channel { struct ibv_comp_channel outer; struct ibv_cq *queue; };
struct queue { struct ibv_cq outer; size_t locked; };
struct shared_queue { struct ibv_srq outer; size_t locked; };
struct region { struct ibv_mr outer; size_t locked; };

static int device_of(struct ibv_context *context) { return ((struct context *)context)->device; }
static const char *name_of(int device) { return devices[device].outer.name; }

static void note(int device, const char *call, long one, long other) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  dprintf(calls, "%s %s %s %ld %ld\n", name_of(device), call, thread, one, other);
}

static void *refuse(int code) { return errno = code, NULL; }

static size_t power_of_two(size_t least) {
  size_t power = 1;
  while (power < least) power *= 2;
  return power;
}

// Counts bytes against `ulimit -l` if the kernel would. Returns how many, or zero.
static size_t locked;
static size_t lock_bytes(size_t bytes) {
  bytes = (bytes + PAGE - 1) / PAGE * PAGE;
  struct rlimit limit;
  getrlimit(RLIMIT_MEMLOCK, &limit);
  size_t total = __atomic_add_fetch(&locked, bytes, __ATOMIC_RELAXED);
  if (total <= limit.rlim_cur) return bytes;
  void *probe = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (probe != MAP_FAILED) return munmap(probe, total), bytes;
  __atomic_sub_fetch(&locked, bytes, __ATOMIC_RELAXED);
  return 0;
}

static int release(void *object, size_t bytes) {
  __atomic_sub_fetch(&locked, bytes, __ATOMIC_RELAXED);
  free(object);
  return 0;
}

static int reaches(int from, int to) {
  return from == to || (to >= 0 && !is_set("cut-", name_of(from)) && !is_set("cut-", name_of(to)) &&
                        (devices[from].ip >> 8 == devices[to].ip >> 8 || is_set("routed", "")));
}

#include "requests.h"

__attribute__((constructor)) static void start(void) {
  join_fabric();
  char own[65], host[65], name[64], model[16], address[16];
  gethostname(own, sizeof own);
  FILE *list = fdopen(openat(folder, "devices", O_RDONLY | O_CLOEXEC), "r");
  while (fscanf(list, "%64s %63s %15s %15s", host, name, model, address) == 4) {
    struct device *device = &devices[device_count++];
    for (device->model = MODELS; strcmp(device->model->name, model);) device->model++;
    strcpy(device->outer.name, name);
    snprintf(device->outer.ibdev_path, IBV_SYSFS_PATH_MAX, "%.160s/class/infiniband/%s", folder_path, name);
    device->ip = ntohl(inet_addr(address));
    device->is_ours = !strcmp(host, "*") || !strcmp(host, own);
  }
  fclose(list);
}

enum ibv_fork_status ibv_is_fork_initialized(void) { return is_set("old-kernel", "") ? IBV_FORK_DISABLED : IBV_FORK_UNNEEDED; }
int ibv_fork_init(void) { return 0; }
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) { return errno = EAGAIN, -1; }
void ibv_ack_async_event(struct ibv_async_event *event) {}
void ibv_ack_cq_events(struct ibv_cq *queue, unsigned count) {}
void ibv_free_device_list(struct ibv_device **list) { free(list); }
int ibv_close_device(struct ibv_context *context) { return close(context->async_fd), release(context, 0); }
int ibv_dealloc_pd(struct ibv_pd *domain) { return release(domain, 0); }

const char *ibv_wc_status_str(enum ibv_wc_status status) {
  return status == IBV_WC_RETRY_EXC_ERR ? "transport retry counter exceeded" : "an error";
}

struct ibv_device **ibv_get_device_list(int *count) {
  struct ibv_device **list = calloc(MOST_DEVICES + 1, sizeof *list);
  *count = 0;
  for (int index = 0; index < device_count; index++)
    if (devices[index].is_ours) list[(*count)++] = &devices[index].outer;
  return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct context *context = calloc(1, sizeof *context);
  context->device = (struct device *)device - devices;
  context->outer = (struct ibv_context){
      .device = device, .async_fd = eventfd(0, EFD_CLOEXEC), .num_comp_vectors = 63,
      .ops = {.poll_cq = poll_queue, .req_notify_cq = arm, .post_send = post_send,
              .post_recv = post_receive, .post_srq_recv = post_shared_receive}};
  return &context->outer;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *into) {
  const struct model *model = devices[device_of(context)].model;
  *into = (struct ibv_device_attr){
      .max_qp = is_set("few-pairs", "") ? 16 : model->pairs, .max_cqe = model->completions,
      .max_srq = model->shared_receives ? 4096 : 0, .max_srq_wr = model->shared_receives,
      .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .phys_port_cnt = 1,
      .atomic_cap = model->has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE};
  return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *into) {
  *(struct ibv_port_attr *)into = (struct ibv_port_attr){
      .state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .gid_tbl_len = 1, .max_msg_sz = 1 << 30,
      .active_width = 2, .active_speed = 32};
  return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *table, size_t most, uint32_t flags, size_t size) {
  uint32_t ip = htonl(devices[device_of(context)].ip);
  *table = (struct ibv_gid_entry){.gid.raw = {[10] = 0xff, 0xff}, .port_num = 1, .gid_type = IBV_GID_TYPE_ROCE_V2};
  memcpy(table->gid.raw + 12, &ip, 4);
  return 1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
  struct ibv_pd *domain = malloc(sizeof *domain);
  *domain = (struct ibv_pd){context, __atomic_add_fetch(&fabric->domain_count, 1, __ATOMIC_RELAXED)};
  return domain;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t len, uint64_t address, unsigned access) {
  int device = device_of(domain->context);
  note(device, "register", len, access);
  while (len > MIB && is_set("slow-pins", "")) usleep(1000);
  if (len > MIB && is_set("no-pins-", name_of(device))) return refuse(EFAULT);
  size_t bytes = lock_bytes(address % PAGE + len);
  if (!bytes) return refuse(ENOMEM);
  enter();
  uint32_t key = ++fabric->last_key;
  while (fabric->regions[key % MOST].key) key = ++fabric->last_key;
  fabric->regions[key % MOST] = (struct known_region){key, domain->handle, access, address, len};
  leave();
  struct region *region = malloc(sizeof *region);
  *region = (struct region){{domain->context, domain, start, len, 0, key, key}, bytes};
  return &region->outer;
}

int ibv_dereg_mr(struct ibv_mr *region) {
  enter();
  fabric->regions[region->lkey % MOST].key = 0;
  leave();
  note(device_of(region->context), "deregister", region->length, 0);
  return release(region, ((struct region *)region)->locked);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
  struct channel *channel = calloc(1, sizeof *channel);
  channel->outer = (struct ibv_comp_channel){context, socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), 0};
  return &channel->outer;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return close(channel->fd), release(channel, 0); }

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **queue, void **context) {
  char bell;
  *queue = ((struct channel *)channel)->queue;
  return read(channel->fd, &bell, 1) == 1 ? 0 : -1;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector) {
  note(device_of(context), "completions", size, vector);
  if (size < 1 || size > devices[device_of(context)].model->completions) return refuse(EINVAL);
  size_t bytes = lock_bytes(power_of_two(size + 1) * 64);
  if (!bytes) return refuse(ENOMEM);
  struct queue *queue = malloc(sizeof *queue);
  *queue = (struct queue){{.context = context, .handle = new_ring(size, sizeof(struct ibv_wc))}, bytes};
  struct sockaddr_un bell = bell_of(queue->outer.handle);
  require(!bind(channel->fd, (struct sockaddr *)&bell, sizeof bell), "a channel has one queue");
  return ((struct channel *)channel)->queue = &queue->outer;
}

int ibv_destroy_cq(struct ibv_cq *queue) { return release(queue, ((struct queue *)queue)->locked); }

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted) {
  unsigned most = devices[device_of(domain->context)].model->shared_receives, size = wanted->attr.max_wr;
  if (size > most) return refuse(most ? EINVAL : EOPNOTSUPP);
  size_t bytes = lock_bytes(power_of_two(size + 1) * 32);
  if (!bytes) return refuse(ENOMEM);
  struct shared_queue *queue = malloc(sizeof *queue);
  *queue = (struct shared_queue){{.context = domain->context, .handle = new_ring(size, sizeof(struct receive))}, bytes};
  return &queue->outer;
}

int ibv_destroy_srq(struct ibv_srq *queue) { return release(queue, ((struct shared_queue *)queue)->locked); }

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
  int device = device_of(domain->context);
  const struct model *model = devices[device].model;
  struct ibv_qp_cap cap = wanted->cap;
  if (cap.max_inline_data > (unsigned)model->most_inline) return refuse(EINVAL);
  if (is_set("no-pairs-", name_of(device))) return refuse(ENOSPC);
  size_t request = (cap.max_inline_data + model->request_overhead + 63) / 64 * 64;
  size_t bytes = lock_bytes(power_of_two(cap.max_send_wr * request) + cap.max_recv_wr * 16);
  if (!bytes) return refuse(ENOMEM);
  uint32_t receives = wanted->srq ? wanted->srq->handle : new_ring(cap.max_recv_wr, sizeof(struct receive));
  struct pair *pair = calloc(1, sizeof *pair + cap.max_send_wr * sizeof(struct request));
  pair->cap = cap, pair->locked = bytes;
  enter();
  uint32_t number = ++fabric->pair_count;
  require(number < MOST, "the fabric has room for another pair");
  fabric->pairs[number] = (struct known_pair){
      .process = getpid(), .device = device, .domain = domain->handle, .receives = receives, .completions = wanted->send_cq->handle};
  pair->outer = (struct ibv_qp){.context = domain->context, .qp_num = number};
  own_pairs[number] = pair;
  leave();
  note(device, "pair", cap.max_send_wr, cap.max_recv_wr);
  return &pair->outer;
}

int ibv_destroy_qp(struct ibv_qp *pair) {
  enter();
  fabric->pairs[pair->qp_num].state = IBV_QPS_ERR;
  own_pairs[pair->qp_num] = NULL;
  leave();
  return release(pair, ((struct pair *)pair)->locked);
}

int ibv_modify_qp(struct ibv_qp *outer, struct ibv_qp_attr *to, int mask) {
  struct pair *pair = (struct pair *)outer;
  struct known_pair *known = &fabric->pairs[outer->qp_num];
  if (to->qp_state != IBV_QPS_ERR && to->qp_state != known->state + 1) return EINVAL;
  if (to->qp_state == IBV_QPS_RTR) {
    uint32_t ip;
    memcpy(&ip, to->ah_attr.grh.dgid.raw + 12, 4);
    int other = device_count - 1;
    while (other >= 0 && devices[other].ip != ntohl(ip)) other--;
    note(known->device, "connect", to->ah_attr.grh.traffic_class, to->ah_attr.sl);
    // The kernel waits this long for ARP.
    if (!reaches(known->device, other) || (other != known->device && is_set("no-arp-", name_of(known->device)))) {
      static int waiting;
      note(known->device, "unresolved", __atomic_add_fetch(&waiting, 1, __ATOMIC_RELAXED), 0);
      sleep(1);
      __atomic_sub_fetch(&waiting, 1, __ATOMIC_RELAXED);
      return ETIMEDOUT;
    }
    known->peer = to->dest_qp_num;
    require(fabric->pairs[known->peer].device == other, "a pair is connected to one on the port that it names");
  }
  if (to->qp_state == IBV_QPS_RTS) {
    note(known->device, "retries", to->timeout, to->retry_cnt);
    pair->patience = 4.096e-6 * (1 << to->timeout) * (to->retry_cnt + 1);
  }
  enter();
  known->state = to->qp_state;
  work(pair);
  leave();
  return 0;
}
