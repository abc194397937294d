// Posting and doing requests. The process that posts one does both ends' work, at once if it can, and
// otherwise on a thread that tries again.

struct request { struct ibv_send_wr work; struct ibv_sge local; char bytes[MOST_INLINE]; };

struct pair {
  struct ibv_qp outer;
  struct ibv_qp_cap cap;
  size_t locked;
  // A request keeps its place until a completion for it, or for a later one, has been polled.
  uint32_t posted, done, polled;
  double patience, silent_since;
  int was_refused;
  struct request requests[];
};

enum { LATER = -1 };

static struct pair *own_pairs[MOST];
static int has_retrier;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static int copy(typeof(process_vm_readv) *way, int process, void *local, uint64_t remote, size_t len) {
  struct iovec here = {local, len}, there = {(void *)remote, len};
  return !len || way(process, &here, 1, &there, 1, 0) == (ssize_t)len;
}

static int send_to(struct pair *pair, struct known_pair *own, struct request *request, void *bytes) {
  struct known_pair *peer = &fabric->pairs[own->peer];
  if (is_empty(peer->receives)) {
    if (!pair->was_refused++) note(own->device, "not-ready", 0, 0);
    return LATER;
  }
  struct receive into;
  uint32_t len = request->local.length;
  pop(peer->receives, &into);
  require(len <= into.entry.length, "a send fits its receive");
  if (!allows(into.entry.lkey, peer->domain, into.entry.addr, len, IBV_ACCESS_LOCAL_WRITE) ||
      !copy(process_vm_writev, peer->process, bytes, into.entry.addr, len))
    return IBV_WC_REM_OP_ERR;
  complete(peer->completions, (struct ibv_wc){.wr_id = into.id, .opcode = IBV_WC_RECV, .byte_len = len,
                                              .imm_data = request->work.imm_data, .qp_num = own->peer});
  return IBV_WC_SUCCESS;
}

static int attempt(struct pair *pair, struct known_pair *own, struct request *request) {
  struct known_pair *peer = &fabric->pairs[own->peer];
  if (!reaches(own->device, peer->device) || is_set("hung-", name_of(own->device)) ||
      (peer->state != IBV_QPS_RTR && peer->state != IBV_QPS_RTS) || (kill(peer->process, 0) && errno == ESRCH)) {
    if (!pair->silent_since) pair->silent_since = seconds();
    return seconds() - pair->silent_since < pair->patience ? LATER : IBV_WC_RETRY_EXC_ERR;
  }
  pair->silent_since = 0;
  struct ibv_send_wr *work = &request->work;
  struct ibv_sge local = request->local;
  int is_inline = work->send_flags & IBV_SEND_INLINE, is_read = work->opcode == IBV_WR_RDMA_READ;
  int only_sends = work->opcode == IBV_WR_SEND_WITH_IMM || work->opcode == IBV_WR_RDMA_WRITE;
  void *bytes = is_inline ? request->bytes : (void *)local.addr;
  if (!is_inline && !allows(local.lkey, own->domain, local.addr, local.length, only_sends ? 0 : IBV_ACCESS_LOCAL_WRITE))
    return IBV_WC_LOC_PROT_ERR;
  if (work->opcode == IBV_WR_SEND_WITH_IMM) return send_to(pair, own, request, bytes);

  if (is_read || work->opcode == IBV_WR_RDMA_WRITE) {
    uint64_t at = work->wr.rdma.remote_addr;
    if (is_read) note(own->device, "read", local.length, 0);
    return allows(work->wr.rdma.rkey, peer->domain, at, local.length, is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE) &&
                   copy(is_read ? process_vm_readv : process_vm_writev, peer->process, bytes, at, local.length)
               ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
  }
  uint64_t at = work->wr.atomic.remote_addr, operand = work->wr.atomic.compare_add, old, new;
  require(devices[own->device].model->has_atomics && at % 8 == 0, "atomics are aligned, and the NIC has them");
  if (!allows(work->wr.atomic.rkey, peer->domain, at, 8, IBV_ACCESS_REMOTE_ATOMIC) || !copy(process_vm_readv, peer->process, &old, at, 8))
    return IBV_WC_REM_ACCESS_ERR;
  new = work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? old + operand : old == operand ? work->wr.atomic.swap : old;
  memcpy(bytes, &old, 8);
  return copy(process_vm_writev, peer->process, &new, at, 8) ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
}

static void *retry(void *nothing);

// Does the pair's requests in order, under the lock. Returns whether any must wait.
static int work(struct pair *pair) {
  struct known_pair *own = &fabric->pairs[pair->outer.qp_num];
  while (pair->done != pair->posted) {
    struct request *request = &pair->requests[pair->done % pair->cap.max_send_wr];
    int status = own->state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : attempt(pair, own, request);
    if (status == LATER) {
      pthread_t thread;
      if (!has_retrier && (has_retrier = !pthread_create(&thread, NULL, retry, NULL))) pthread_detach(thread);
      return 1;
    }
    pair->done++, pair->was_refused = 0;
    if (status == IBV_WC_RETRY_EXC_ERR) note(own->device, "lost", 0, 0);
    if (status != IBV_WC_SUCCESS) own->state = IBV_QPS_ERR;
    if (status != IBV_WC_SUCCESS || request->work.send_flags & IBV_SEND_SIGNALED)
      complete(own->completions, (struct ibv_wc){.wr_id = request->work.wr_id, .status = status,
                                                 .vendor_err = pair->done, .qp_num = pair->outer.qp_num});
  }
  return 0;
}

static void *retry(void *nothing) {
  for (int waits = 1; waits;) {
    usleep(1000);
    enter();
    waits = 0;
    for (uint32_t number = 1; number <= fabric->pair_count; number++) waits |= own_pairs[number] && work(own_pairs[number]);
    has_retrier = waits;
    leave();
  }
  return nothing;
}

static int post_send(struct ibv_qp *outer, struct ibv_send_wr *wanted, struct ibv_send_wr **bad) {
  struct pair *pair = (struct pair *)outer;
  require(!wanted->next && pair->posted - pair->polled < pair->cap.max_send_wr, "no send queue overruns");
  enter();
  require(fabric->pairs[outer->qp_num].state >= IBV_QPS_RTS, "a pair is connected before it sends");
  struct request *request = &pair->requests[pair->posted++ % pair->cap.max_send_wr];
  request->work = *wanted;
  request->local = wanted->num_sge ? *wanted->sg_list : (struct ibv_sge){0};
  if (wanted->send_flags & IBV_SEND_INLINE) {
    require(request->local.length <= pair->cap.max_inline_data, "inline bytes fit");
    memcpy(request->bytes, (void *)request->local.addr, request->local.length);
  }
  work(pair);
  leave();
  return 0;
}

static int receive_into(uint32_t ring, struct ibv_recv_wr *wanted) {
  enter();
  push(ring, &(struct receive){wanted->wr_id, *wanted->sg_list});
  leave();
  return 0;
}

static int post_receive(struct ibv_qp *pair, struct ibv_recv_wr *wanted, struct ibv_recv_wr **bad) {
  return receive_into(fabric->pairs[pair->qp_num].receives, wanted);
}

static int post_shared_receive(struct ibv_srq *queue, struct ibv_recv_wr *wanted, struct ibv_recv_wr **bad) {
  return receive_into(queue->handle, wanted);
}

static int poll_queue(struct ibv_cq *queue, int most, struct ibv_wc *into) {
  int count = 0;
  if (is_empty(queue->handle)) return 0;
  enter();
  for (; count < most && !is_empty(queue->handle); count++) {
    pop(queue->handle, &into[count]);
    struct pair *pair = own_pairs[into[count].qp_num];
    if (pair && into[count].opcode != IBV_WC_RECV) pair->polled = into[count].vendor_err;
  }
  leave();
  return count;
}

static int arm(struct ibv_cq *queue, int only_solicited) {
  enter();
  fabric->rings[queue->handle].is_armed = 1;
  leave();
  return 0;
}
