/* Preloaded into Debian's MPICH, which otherwise never gives up its core while it waits. */
#include <dlfcn.h>
#include <sched.h>

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*progress)(void *);
    if (!progress) progress = dlsym(RTLD_NEXT, __func__);
    unsigned done = progress(worker);
    if (done == 0) sched_yield();
    return done;
}
