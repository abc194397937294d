/* Partitioned messages and generalised requests. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include <pthread.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { TOTAL = 6 * 7 * 1000 };

/* Six partitions go to seven, with gaps or without, beside plain messages with the same tag. */
static void partitions(int stride) {
    static int sent[2][TOTAL], got[2][2 * TOTAL];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, plain, count;
    MPI_Datatype element;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &element);
    MPI_Type_commit(&element);
    for (int i = 0; i < 2; i++) MPI_Precv_init(got[i], 7, TOTAL / 7, element, previous, 3, WORLD, MPI_INFO_NULL, &requests[i]);
    for (int i = 0; i < 2; i++) MPI_Psend_init(sent[i], 6, TOTAL / 6, MPI_INT, next, 3, WORLD, MPI_INFO_NULL, &requests[2 + i]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(4, requests);
        for (int i = 0; i < 2 * TOTAL; i++) sent[i % 2][i / 2] = i + round + rank;
        MPI_Pready_list(2, (int[]){5, 0}, requests[3]);
        MPI_Pready_range(1, 4, requests[3]);
        for (int i = 6; i--;) MPI_Pready(i, requests[2]);
        MPI_Sendrecv(&round, 1, MPI_INT, next, 3, &plain, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        for (int has_arrived = 0; !has_arrived;) MPI_Parrived(requests[0], 3, &has_arrived);
        CHECK(plain == round && got[0][stride * (4 * TOTAL / 7 - 1)] == 2 * (4 * TOTAL / 7 - 1) + round + previous);
        statuses[0].MPI_ERROR = 77;
        MPI_Waitall(4, requests, statuses);
        CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS);
        for (int i = 0; i < 2 * TOTAL; i++) CHECK(got[i % 2][stride * (i / 2)] == i + round + previous);
        MPI_Get_count(&statuses[0], MPI_INT, &count);
        say("partitions: %d from %d with tag %d", count, statuses[0].MPI_SOURCE, statuses[0].MPI_TAG);
    }
    for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);
    MPI_Type_free(&element);
}

struct work {
    MPI_Request request;
    int frees, cancels, polls;
};

static int query(void *work, MPI_Status *status) {
    status->MPI_SOURCE = MPI_UNDEFINED, status->MPI_TAG = 9;
    MPI_Status_set_cancelled(status, ((struct work *)work)->cancels > 0);
    return MPI_Status_set_elements(status, MPI_INT, 5);
}

static int release(void *work) { return ((struct work *)work)->frees++, MPI_SUCCESS; }

static int cancel(void *work, int is_complete) { return ((struct work *)work)->cancels += 1 + is_complete, MPI_SUCCESS; }

static int poll(void *state, MPI_Status *status) {
    struct work *work = state;
    return ++work->polls == 3 ? MPI_Grequest_complete(work->request) : MPI_SUCCESS;
}

static int wait_for(int count, void **states, double timeout, MPI_Status *status) { return poll(states[0], status); }

static void *finish(void *work) {
    usleep(2000);
    MPI_Grequest_complete(((struct work *)work)->request);
    return NULL;
}

static void general(void) {
    struct work work = {0};
    int flag, count;
    pthread_t thread;
    MPI_Request copy;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, &work, &work.request);
    MPI_Test(&work.request, &flag, &status);
    CHECK(!flag);
    MPI_Cancel(&work.request);
    copy = work.request;
    pthread_create(&thread, NULL, finish, &work);
    MPI_Wait(&copy, &status);
    pthread_join(thread, NULL);
    MPI_Get_count(&status, MPI_INT, &count);
    MPI_Test_cancelled(&status, &flag);
    say("general: tag %d, %d ints, cancelled %d, %d cancels, %d frees", status.MPI_TAG, count, flag, work.cancels, work.frees);

    MPI_Grequest_start(query, release, cancel, &work, &work.request);
    MPI_Grequest_complete(work.request);
    MPI_Request_get_status(work.request, &flag, &status);
    say("previewed: %d, tag %d, %d frees", flag, status.MPI_TAG, work.frees);
    MPI_Request_free(&work.request);

    MPI_Grequest_start(query, release, cancel, &work, &work.request);
    copy = work.request;
    MPI_Request_free(&copy);
    MPI_Grequest_complete(work.request);
    say("freed early: %d frees", work.frees);

    MPIX_Grequest_start(query, release, cancel, poll, wait_for, &work, &work.request);
    for (copy = work.request; copy != MPI_REQUEST_NULL;) MPI_Test(&copy, &flag, &status);
    say("polled: %d times, %d frees", work.polls, work.frees);
}

static void run(void) {
    partitions(1);
    partitions(2);
    general();
}
