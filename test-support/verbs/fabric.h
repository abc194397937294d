// What the processes on one fabric share: a file with every queue and key, under one lock.

struct ring { uint64_t offset; uint32_t size, item, head, tail, is_armed; };
struct receive { uint64_t id; struct ibv_sge entry; };
struct known_region { uint32_t key, domain, access; uint64_t start, len; };
struct known_pair { int process, device; uint32_t state, domain, peer, receives, completions; };

static struct {
  pthread_mutex_t lock;
  uint32_t domain_count, pair_count, ring_count, last_key;
  uint64_t used;
  struct known_pair pairs[MOST];
  struct known_region regions[MOST];
  struct ring rings[MOST];
  char items[256 * MIB];
} *fabric;

static char *folder_path;
static int folder, calls, bell_socket;

static void require(int holds, const char *rule) {
  if (!holds) fprintf(stderr, "the stand-in for libibverbs requires that %s\n", rule), abort();
}

static int is_set(const char *prefix, const char *name) {
  char path[128];
  snprintf(path, sizeof path, "%s%s", prefix, name);
  return !faccessat(folder, path, F_OK, 0);
}

static void enter(void) {
  if (pthread_mutex_lock(&fabric->lock) == EOWNERDEAD) pthread_mutex_consistent(&fabric->lock);
}

static void leave(void) { pthread_mutex_unlock(&fabric->lock); }

static void join_fabric(void) {
  Dl_info library;
  dladdr(join_fabric, &library);
  folder_path = dirname(strdup(library.dli_fname));
  folder = open(folder_path, O_PATH | O_CLOEXEC);
  calls = openat(folder, "calls", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  bell_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

  int file = openat(folder, "fabric", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  flock(file, LOCK_EX);
  int is_new = lseek(file, 0, SEEK_END) == 0;
  require(!ftruncate(file, sizeof *fabric), "its folder is writable");
  fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  if (is_new) pthread_mutex_init(&fabric->lock, &kind);
  flock(file, LOCK_UN);
  close(file);
}

static uint32_t new_ring(uint32_t size, uint32_t item) {
  enter();
  uint32_t number = fabric->ring_count++;
  require(number < MOST && fabric->used + size * item <= sizeof fabric->items, "the fabric has room for another queue");
  fabric->rings[number] = (struct ring){.offset = fabric->used, .size = size, .item = item};
  fabric->used += size * item;
  leave();
  return number;
}

static void push(uint32_t number, const void *item) {
  struct ring *ring = &fabric->rings[number];
  require(ring->tail - ring->head < ring->size, "no queue overruns");
  memcpy(fabric->items + ring->offset + ring->tail % ring->size * ring->item, item, ring->item);
  __atomic_add_fetch(&ring->tail, 1, __ATOMIC_RELEASE);
}

static int is_empty(uint32_t number) {
  return fabric->rings[number].head == __atomic_load_n(&fabric->rings[number].tail, __ATOMIC_ACQUIRE);
}

static void pop(uint32_t number, void *item) {
  struct ring *ring = &fabric->rings[number];
  memcpy(item, fabric->items + ring->offset + ring->head++ % ring->size * ring->item, ring->item);
}

// Where a completion queue's channel listens.
static struct sockaddr_un bell_of(uint32_t ring) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/bell-%u", folder, ring);
  return address;
}

static void complete(uint32_t ring, struct ibv_wc completion) {
  push(ring, &completion);
  if (!fabric->rings[ring].is_armed) return;
  fabric->rings[ring].is_armed = 0;
  struct sockaddr_un bell = bell_of(ring);
  sendto(bell_socket, "", 1, 0, (struct sockaddr *)&bell, sizeof bell);
}

static int allows(uint32_t key, uint32_t domain, uint64_t start, uint64_t len, uint32_t access) {
  struct known_region *region = &fabric->regions[key % MOST];
  return !len || (key && region->key == key && region->domain == domain && (region->access & access) == access &&
                  start >= region->start && len <= region->len && start - region->start <= region->len - len);
}
