/* Preloaded into MPICH on UCX, which otherwise hardly gives up its core while it waits. */
#include <dlfcn.h>
#include <sched.h>

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*progress)(void *);
    /* Python opens MPI privately, where RTLD_NEXT would not look. */
    if (!progress) progress = dlsym(dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD), __func__);
    unsigned done = progress(worker);
    if (done == 0) sched_yield();
    return done;
}
