/* A pool has a lane for each of its threads. A caller holds a run of lanes, its crew, and works in
 * the first of them, whose own worker sleeps meanwhile. So however many callers there are, up to
 * one for each lane, the same number of threads is at work:
 *
 *   one caller      A w w w w w w w
 *   three callers   A w|B w w|C w w
 *
 * A lane holds the range of workgroups that is left for its thread. The thread takes from the front
 * of it, so neighbouring workgroups share a cache, and then from the back of its crewmates'. It
 * reports how many it ran in its own lane too, so there is no counter for all to fight over.
 *
 * A dispatch is over when its workgroups are, and not when every worker has looked at it, so a
 * worker that is asleep or preempted delays nobody. That is safe because a worker reads the job
 * only while it has taken workgroups that it has not yet reported. */
#include "pool.h"

#include <string.h>

#include "allocator.h"
#include "float_mode.h"
#include "fork.h"
#include "waiter.h"

/* A thread takes this fraction of a range at once: few atomics in a large grid, and an even end. */
#define FRACTION 16

typedef struct lane lane;

struct lane {
  /* The one line that a worker and its caller pass back and forth. */
  _Alignas(TSM_CACHE_LINE) _Atomic uint64_t work; /* A packed range; 0 if it is empty. */
  _Atomic uint32_t reported;
  lane *leader; /* The first lane of the crew. */

  /* Whoever sets `held` may hand out work here, and start or join the thread. */
  _Alignas(TSM_CACHE_LINE) atomic_bool held;
  enum { UNSTARTED, RUNNING, ABSENT } state;
  tsm_thread thread;

  _Alignas(TSM_CACHE_LINE) tsm_waiter worker;
  tsm_pool *pool;

  /* In a leader: the dispatch, how many lanes it was given to, and who waits for it. */
  _Alignas(TSM_CACHE_LINE) tsm_job job;
  uint32_t job_lanes;
  atomic_bool out_of_memory;
  tsm_waiter caller;
};

struct tsm_pool {
  uint32_t threads;
  atomic_bool stopping;
  tsm_fork_watch fork;
  tsm_seat *seats; /* They lie after the lanes. */
  lane lanes[];
};

/* Working on a dispatch */

static uint32_t length(tsm_range range) { return range.end - range.begin; }

static uint32_t at_most(uint32_t limit, uint32_t count) { return count < limit ? count : limit; }

static uint64_t pack(tsm_range work) {
  return length(work) ? (uint64_t)work.end << 32 | work.begin : 0;
}

static tsm_range unpack(uint64_t work) {
  return (tsm_range){(uint32_t)work, (uint32_t)(work >> 32)};
}

/* Removes a few workgroups from one end of `rest`, which must have some, and returns them. */
static tsm_range cut(tsm_range *rest, bool back) {
  tsm_range piece = *rest;
  uint32_t count = 1 + length(*rest) / FRACTION;
  if (back) {
    piece.begin = rest->end -= count;
  } else {
    piece.end = rest->begin += count;
  }
  return piece;
}

static bool take(lane *from, bool back, tsm_range *taken) {
  uint64_t work = atomic_load_explicit(&from->work, memory_order_relaxed);
  while (work) {
    tsm_range rest = unpack(work);
    *taken = cut(&rest, back);
    if (atomic_compare_exchange_weak(&from->work, &work, pack(rest))) return true;
  }
  return false;
}

typedef struct {
  size_t size;
  _Alignas(TSM_CACHE_LINE) char bytes[];
} scratch_block;

/* The calling thread's own memory, or NULL. It is allocated only when it has to grow. */
static void *thread_scratch(size_t size) {
  scratch_block *old = tsm_thread_block();
  if (old && old->size >= size) return old->bytes;
  scratch_block *block = tsm_allocate(sizeof *block + size, TSM_ALIGNED);
  if (!block || !tsm_thread_keep_block(block)) {
    tsm_free(block);
    return NULL;
  }
  tsm_free(old);
  block->size = size;
  return block->bytes;
}

static bool run_range(const tsm_job *job, tsm_range work) {
  void *scratch = thread_scratch(job->scratch_bytes);
  if (!scratch) return false;
  uint32_t width = job->dispatch.workgroup_count[0], height = job->dispatch.workgroup_count[1];
  uint32_t row = work.begin / width;
  uint32_t x = work.begin % width, y = row % height, z = row / height;
  for (uint32_t i = work.begin; i < work.end; i++) {
    job->kernel(&job->dispatch, x, y, z, scratch);
    if (++x < width) continue;
    x = 0;
    if (++y < height) continue;
    y = 0;
    z++;
  }
  return true;
}

/* Runs workgroups from one lane until it is empty, and returns how many. */
static uint32_t drain(lane *from, bool back) {
  uint32_t done = 0;
  for (tsm_range work; take(from, back, &work); done += length(work)) {
    if (!run_range(&from->leader->job, work)) from->leader->out_of_memory = true;
  }
  return done;
}

static uint32_t steal(lane *thief) {
  lane *first = thief->leader, *end = first + first->job_lanes;
  uint32_t done = 0;
  for (lane *victim = thief + 1; victim < end; victim++) done += drain(victim, true);
  for (lane *victim = first; victim < thief; victim++) done += drain(victim, true);
  return done;
}

static bool has_orders(const void *subject) {
  const lane *self = subject;
  return (self->work && !self->worker.displaced) || self->pool->stopping;
}

static void worker_main(void *argument) {
  lane *self = argument;
  tsm_set_float_mode(TSM_STANDARD_FLOATS);
  while (!self->pool->stopping) {
    tsm_wait_until(&self->worker, has_orders, self);
    uint32_t done = drain(self, false);
    if (!done) continue; /* It was all stolen, so the job may be gone. */
    tsm_waiter *caller = &self->leader->caller;
    self->reported = done + steal(self);
    tsm_wake(caller);
  }
}

/* Leading a dispatch */

/* If the system refuses a thread, the rest of the crew steals its work. */
static void rouse(lane *other) {
  if (other->state == UNSTARTED) other->state = tsm_thread_start(&other->thread) ? RUNNING : ABSENT;
  tsm_wake(&other->worker);
}

static void hand_out(lane *leader, uint32_t lanes, const tsm_job *job, tsm_range work) {
  leader->job = *job;
  leader->job_lanes = lanes;
  atomic_store_explicit(&leader->out_of_memory, false, memory_order_relaxed);
  for (uint32_t i = 0; i < lanes; i++) {
    uint64_t part = pack(tsm_range_part(work, i, lanes));
    leader[i].leader = leader;
    atomic_store_explicit(&leader[i].reported, 0, memory_order_relaxed);
    atomic_store_explicit(&leader[i].work, part, memory_order_release);
  }
  /* One fence for all the lanes lets their cache misses overlap. */
  atomic_thread_fence(memory_order_seq_cst);
  for (uint32_t i = 1; i < lanes; i++) rouse(&leader[i]);
}

typedef struct {
  const lane *leader;
  uint32_t workgroups; /* Those that the workers took. */
} debt;

static bool is_settled(const void *subject) {
  const debt *owed = subject;
  uint32_t reported = 0;
  for (uint32_t i = 0; i < owed->leader->job_lanes; i++) reported += owed->leader[i].reported;
  return reported == owed->workgroups;
}

static bool lead(lane *leader, uint32_t lanes, const tsm_job *job, tsm_range work) {
  hand_out(leader, lanes, job, work);
  debt owed = {leader, length(work) - drain(leader, false)};
  owed.workgroups -= steal(leader);
  tsm_wait_until(&leader->caller, is_settled, &owed);
  return !leader->out_of_memory;
}

/* Sharing the lanes among callers */

static bool try_hold(lane *wanted) {
  return !wanted->held && !atomic_exchange_explicit(&wanted->held, true, memory_order_acquire);
}

static void release(lane *own) { atomic_store_explicit(&own->held, false, memory_order_release); }

static void disband(tsm_caller *caller) {
  while (length(caller->crew)) release(&caller->pool->lanes[--caller->crew.end]);
}

static tsm_range share_of(tsm_caller *caller) {
  tsm_pool *pool = caller->pool;
  if (!caller->seat) caller->seat = tsm_seat_take(pool->seats, pool->threads);
  if (!caller->seat || pool->stopping) return (tsm_range){0, 0};
  return tsm_seat_share(pool->seats, pool->threads, caller->seat);
}

/* Gives up lanes that are no longer the caller's due, and holds up to `wanted` of those that are,
 * as far as others have let go of them. Returns how many of them to use. */
static uint32_t regroup(tsm_caller *caller, uint32_t wanted) {
  tsm_range share = share_of(caller), *crew = &caller->crew;
  if (crew->begin != share.begin || crew->end > share.end) {
    disband(caller);
    crew->begin = crew->end = share.begin;
  }
  for (; crew->end < share.end && length(*crew) < wanted; crew->end++) {
    lane *next = &caller->pool->lanes[crew->end];
    if (!try_hold(next)) break;
    bool leads = crew->end == crew->begin;
    /* The worker spins on this line, so it is written only to change it. */
    if (next->worker.displaced != leads) next->worker.displaced = leads;
  }
  return at_most(wanted, length(*crew));
}

void tsm_pool_leave(tsm_caller *caller) {
  disband(caller);
  if (caller->seat) tsm_seat_leave(caller->seat);
}

bool tsm_pool_run(tsm_caller *caller, const tsm_job *job) {
  const uint32_t *grid = job->dispatch.workgroup_count;
  tsm_range work = {0, grid[0] * grid[1] * grid[2]};
  bool needs_nobody = length(work) == 1 || caller->pool->threads == 1;
  while (length(work)) {
    /* A caller that holds lanes always looks, since they may now be another's due. */
    uint32_t lanes = needs_nobody && !length(caller->crew) ? 1 : regroup(caller, length(work));
    if (lanes == 1) return run_range(job, work);
    if (lanes > 1) return lead(&caller->pool->lanes[caller->crew.begin], lanes, job, work);
    /* No lane is free for it yet, so it makes a start alone, and then looks again. */
    if (!run_range(job, cut(&work, false))) return false;
  }
  return true;
}

/* The life of a pool */

static size_t lanes_bytes(uint32_t threads) { return threads * (sizeof(lane) + sizeof(tsm_seat)); }

/* In a forked child, this forgets the parent's threads. */
static void empty_lanes(void *subject) {
  tsm_pool *pool = subject;
  memset(pool->lanes, 0, lanes_bytes(pool->threads));
  for (lane *each = pool->lanes; each < pool->lanes + pool->threads; each++) {
    tsm_bell_init(&each->worker.bell);
    tsm_bell_init(&each->caller.bell);
    each->thread = (tsm_thread){.run = worker_main, .argument = each};
    each->pool = pool;
  }
}

tsm_pool *tsm_pool_create(uint32_t threads) {
  tsm_pool *pool = tsm_allocate(sizeof *pool + lanes_bytes(threads), TSM_ALIGNED);
  if (!pool) return NULL;
  *pool = (tsm_pool){.threads = threads,
                     .fork = {.in_child = empty_lanes, .subject = pool},
                     .seats = (tsm_seat *)(pool->lanes + threads)};
  empty_lanes(pool);
  if (tsm_fork_watch_add(&pool->fork)) return pool;
  tsm_pool_destroy(pool);
  return NULL;
}

void tsm_pool_stop(tsm_pool *pool) {
  pool->stopping = true;
  lane *end = pool->lanes + pool->threads;
  for (lane *each = pool->lanes; each < end; each++) tsm_wake(&each->worker);
  for (lane *each = pool->lanes; each < end; each++) {
    while (!try_hold(each)) tsm_thread_yield();
    if (each->state == RUNNING) tsm_thread_join(&each->thread);
    each->state = ABSENT;
    release(each);
  }
}

void tsm_pool_destroy(tsm_pool *pool) {
  tsm_pool_stop(pool);
  tsm_fork_watch_remove(&pool->fork);
  for (lane *each = pool->lanes; each < pool->lanes + pool->threads; each++) {
    tsm_bell_destroy(&each->worker.bell);
    tsm_bell_destroy(&each->caller.bell);
  }
  tsm_free(pool);
}
