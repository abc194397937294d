/* Stands in for CUDA's driver, with one device. Its memory faults when the CPU touches it, its copies
 * end late, and it refuses what the real driver refuses. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
       INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, NOT_SUPPORTED = 801 };
enum { LATENESS_US = 200, MOST_ALLOCATIONS = 256, MOST_STREAMS = 64, UNIFIED = 4 };
static const size_t CAPACITY = (size_t)3 << 30;

/* The program has `start`, which can't be touched. Copies go through `alias`. */
struct allocation { char *start, *alias; size_t len; int file, is_import; };
struct work { struct work *next; char *from, *to; size_t len, rows, from_pitch, to_pitch; uint32_t *counter, least; int byte; };
struct stream { struct work *first, **last; uint64_t added, ended, context; };
struct event { struct stream *stream; uint64_t after; };
struct end { size_t x, y; unsigned type; char *host, *device, *array; size_t pitch; };
struct copy { struct end from, to; size_t width, height; };
struct handle { int process, file; size_t len; char padding[48]; };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct allocation allocations[MOST_ALLOCATIONS];
static struct stream streams[MOST_STREAMS];
static size_t used, stream_count, imports;
static int is_started;
/* The primary context's handle is its address, and this is its id. */
static uint64_t context = 1;
static __thread int pushed;

static void unlock(int *unused) { (void)unused, pthread_cond_broadcast(&changed), pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&mutex)
#define NEED(condition, status) do { if (!(condition)) return status; } while (0)
#define STARTED LOCKED; NEED(is_started, NOT_INITIALIZED)
#define CURRENT STARTED; NEED(pushed, INVALID_CONTEXT)
#define ON(stream) CURRENT; NEED(stream && stream->context == context, INVALID_HANDLE)

static struct allocation *find(const char *address) {
    for (struct allocation *it = allocations; it < allocations + MOST_ALLOCATIONS; it++)
        if (address >= it->start && address < it->start + it->len) return it;
    return NULL;
}

/* Null if it passes the end of its allocation. */
static char *resolve(char *address, size_t span) {
    struct allocation *it = find(address);
    return !it ? address : address + span <= it->start + it->len ? it->alias + (address - it->start) : NULL;
}

static void *serve(void *argument) {
    for (struct stream *stream = argument;;) {
        struct work *work;
        {
            LOCKED;
            while (!(work = stream->first)) pthread_cond_wait(&changed, &mutex);
        }
        if (!work->next) usleep(LATENESS_US);
        while (work->counter && (int32_t)(__atomic_load_n(work->counter, __ATOMIC_ACQUIRE) - work->least) < 0) usleep(LATENESS_US);
        for (size_t row = 0; row < work->rows; row++)
            if (work->from) memcpy(work->to + row * work->to_pitch, work->from + row * work->from_pitch, work->len);
            else memset(work->to, work->byte, work->len);
        LOCKED;
        if (!(stream->first = work->next)) stream->last = &stream->first;
        stream->ended++;
        free(work);
    }
    return NULL;
}

static int add(struct stream *stream, struct work work) {
    *stream->last = memcpy(malloc(sizeof work), &work, sizeof work);
    stream->last = &(*stream->last)->next;
    stream->added++;
    return OK;
}

static int await(struct stream *stream, uint64_t count) {
    while (stream->ended < count) pthread_cond_wait(&changed, &mutex);
    return OK;
}

static void release(struct allocation *it) {
    for (size_t i = 0; i < stream_count; i++) await(streams + i, streams[i].added);
    /* Its addresses stay reserved, so that they never become the host's. */
    mmap(it->start, it->len, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(it->alias, it->len);
    close(it->file);
    used -= it->is_import ? 0 : it->len;
    *it = (struct allocation){0};
}

static int map(char **start, int file, size_t len, int is_import) {
    struct allocation *it = allocations;
    while (it->len) NEED(++it < allocations + MOST_ALLOCATIONS, OUT_OF_MEMORY);
    *start = mmap(NULL, len, PROT_NONE, MAP_SHARED, file, 0);
    *it = (struct allocation){*start, mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), len, file, is_import};
    return OK;
}

int cuInit(unsigned flags) { LOCKED; NEED(!flags, INVALID_VALUE); is_started = 1; return OK; }
int cuDeviceGetCount(int *count) { STARTED; *count = 1; return OK; }
int cuDeviceGet(int *device, int number) { STARTED; NEED(!number, INVALID_DEVICE); *device = 0; return OK; }
int cuDevicePrimaryCtxRetain(void **handle, int device) { STARTED; NEED(!device, INVALID_DEVICE); *handle = &context; return OK; }
int cuCtxGetCurrent(void **handle) { STARTED; *handle = pushed ? &context : NULL; return OK; }
int cuCtxGetId(void *handle, uint64_t *id) { STARTED; NEED(handle == &context, INVALID_CONTEXT); *id = context; return OK; }
int cuCtxPushCurrent_v2(void *handle) { STARTED; NEED(handle == &context, INVALID_CONTEXT); pushed++; return OK; }
int cuCtxPopCurrent_v2(void **handle) { CURRENT; *handle = &context; pushed--; return OK; }

int cuDevicePrimaryCtxReset_v2(int device) {
    STARTED;
    NEED(!device, INVALID_DEVICE);
    context++;
    for (int i = 0; i < MOST_ALLOCATIONS; i++)
        if (allocations[i].len) release(allocations + i);
    return OK;
}

int cuGetErrorName(int status, const char **name) {
    *name = status == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : status == INVALID_DEVICE ? "CUDA_ERROR_INVALID_DEVICE" : NULL;
    return *name ? OK : INVALID_VALUE;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **places, char *address) {
    STARTED;
    struct allocation none = {0}, *it = find(address) ?: &none;
    for (unsigned i = 0; i < count; i++) switch (attributes[i]) {
        case 1: *(void **)places[i] = it->len ? &context : NULL; break;
        case 2: *(unsigned *)places[i] = it->len ? 2 : 0; break;
        case 8: case 9: *(int *)places[i] = 0; break;
        case 11: *(char **)places[i] = it->start; break;
        case 12: *(size_t *)places[i] = it->len; break;
        default: return INVALID_VALUE;
    }
    return OK;
}

int cuMemAlloc_v2(char **start, size_t len) {
    CURRENT;
    NEED(len, INVALID_VALUE);
    NEED(len <= CAPACITY - used, OUT_OF_MEMORY);
    int file = memfd_create("device", MFD_CLOEXEC);
    NEED(!ftruncate(file, len), OUT_OF_MEMORY);
    used += len;
    return map(start, file, len, 0);
}

static int release_at(char *start, int is_import) {
    CURRENT;
    struct allocation *it = find(start);
    NEED(it && it->start == start && it->is_import == is_import, INVALID_VALUE);
    release(it);
    return OK;
}

int cuMemFree_v2(char *start) { return release_at(start, 0); }
int cuIpcCloseMemHandle(char *start) { return release_at(start, 1); }
int cuMemHostRegister_v2(char *start, size_t len, unsigned flags) { CURRENT; return len && flags < 16 && !find(start) ? OK : INVALID_VALUE; }
int cuMemHostGetDevicePointer_v2(char **device, char *host, unsigned flags) { CURRENT; *device = host; return flags ? INVALID_VALUE : OK; }

int cuMemGetAddressRange_v2(char **start, size_t *len, char *address) {
    CURRENT;
    struct allocation *it = find(address);
    NEED(it, NOT_FOUND);
    *start = it->start, *len = it->len;
    return OK;
}

int cuIpcGetMemHandle(struct handle *handle, char *start) {
    CURRENT;
    struct allocation *it = find(start);
    NEED(it && it->start == start, INVALID_VALUE);
    *handle = (struct handle){getpid(), it->file, it->len, {0}};
    return OK;
}

int cuIpcOpenMemHandle_v2(char **start, struct handle handle, unsigned flags) {
    CURRENT;
    NEED(flags == 1 && handle.process != getpid(), INVALID_VALUE);
    NEED(!getenv("STAND_IN_REFUSES_IMPORTS"), NOT_SUPPORTED);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    NEED(file >= 0, INVALID_HANDLE);
    imports++;
    return map(start, file, handle.len, 1);
}

/* The only function that the real driver lacks. */
size_t standInImports(void) { LOCKED; return imports; }

int cuStreamCreate(struct stream **made, unsigned flags) {
    CURRENT;
    NEED(flags <= 1, INVALID_VALUE);
    NEED(stream_count < MOST_STREAMS, OUT_OF_MEMORY);
    struct stream *stream = *made = streams + stream_count++;
    stream->last = &stream->first, stream->context = context;
    pthread_t thread;
    return pthread_create(&thread, NULL, serve, stream) ? OUT_OF_MEMORY : OK;
}

int cuStreamSynchronize(struct stream *stream) { ON(stream); return await(stream, stream->added); }

int cuStreamWaitValue32_v2(struct stream *stream, uint32_t *counter, uint32_t least, unsigned flags) {
    ON(stream);
    return flags ? INVALID_VALUE : add(stream, (struct work){.counter = counter, .least = least});
}

int cuMemsetD8Async(char *to, unsigned char byte, size_t len, struct stream *stream) {
    ON(stream);
    NEED(find(to) && (to = resolve(to, len)), INVALID_VALUE);
    return add(stream, (struct work){.to = to, .len = len, .rows = 1, .byte = byte});
}

int cuMemcpy2DAsync_v2(const struct copy *copy, struct stream *stream) {
    ON(stream);
    const struct end *from = &copy->from, *to = &copy->to;
    NEED(from->type == UNIFIED && to->type == UNIFIED && from->pitch >= copy->width && to->pitch >= copy->width, INVALID_VALUE);
    struct work work = {.len = copy->width, .rows = copy->height, .from_pitch = from->pitch, .to_pitch = to->pitch};
    work.from = resolve(from->device, (work.rows - 1) * from->pitch + work.len);
    work.to = resolve(to->device, (work.rows - 1) * to->pitch + work.len);
    return work.from && work.to ? add(stream, work) : INVALID_VALUE;
}

int cuMemcpyAsync(char *to, char *from, size_t len, struct stream *stream) {
    struct copy copy = {{.type = UNIFIED, .device = from, .pitch = len}, {.type = UNIFIED, .device = to, .pitch = len}, len, 1};
    return cuMemcpy2DAsync_v2(&copy, stream);
}

int cuEventCreate(struct event **event, unsigned flags) { CURRENT; NEED(flags < 8, INVALID_VALUE); *event = calloc(1, sizeof **event); return OK; }
int cuEventRecord(struct event *event, struct stream *stream) { ON(stream); *event = (struct event){stream, stream->added}; return OK; }
int cuEventQuery(struct event *event) { ON(event->stream); return event->stream->ended < event->after ? NOT_READY : OK; }
int cuEventSynchronize(struct event *event) { ON(event->stream); return await(event->stream, event->after); }
int cuEventDestroy_v2(struct event *event) { CURRENT; free(event); return OK; }
