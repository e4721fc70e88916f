/* Each thread has a lane, which holds the range of workgroups that is left for it. It takes from
 * the front of its own range, so neighbouring workgroups share a cache, and then from the back of
 * the others'. Lane 0 belongs to the caller.
 *
 * A dispatch is over when its workgroups are, and not when every worker has looked at it, so a
 * worker that is asleep or preempted delays nobody. That is safe because a worker reads the job
 * only while it has taken workgroups that it has not yet reported. */
#include "pool.h"

#include <string.h>

/* A waiting thread spins, then also offers its core to others, and then sleeps. Waking takes some
 * 50 us, so the spin has to outlast the gaps within a model, and between calls in a loop. */
#define YIELD_AFTER_NS 30000
#define SLEEP_AFTER_NS 1000000
#define SPINS_PER_CLOCK_READ 64

/* A thread takes this share of a range at once: few atomics in a large grid, and an even end. */
#define SHARE 16

typedef struct {
  uint32_t begin, end;
} range;

typedef struct {
  _Alignas(TSM_CACHE_LINE) _Atomic uint64_t work; /* A packed range; 0 if it is empty. */
  _Alignas(TSM_CACHE_LINE) atomic_bool asleep;
  tsm_bell bell;
  tsm_thread thread;
  tsm_pool *pool;
} lane;

struct tsm_pool {
  /* Whoever sets `busy` owns the next fields, and may write the job. */
  atomic_bool busy;
  bool started;
  uint32_t running; /* The lanes that have a thread, the caller's included. */
  uint32_t threads;

  _Alignas(TSM_CACHE_LINE) tsm_job job;
  uint32_t job_lanes;
  atomic_bool out_of_memory;

  _Alignas(TSM_CACHE_LINE) _Atomic uint32_t unfinished;
  _Alignas(TSM_CACHE_LINE) atomic_bool stopping;
  lane lanes[];
};

static uint64_t pack(range work) {
  return work.begin == work.end ? 0 : (uint64_t)work.end << 32 | work.begin;
}

static range unpack(uint64_t work) { return (range){(uint32_t)work, (uint32_t)(work >> 32)}; }

static bool take(lane *from, bool back, range *taken) {
  uint64_t work = atomic_load_explicit(&from->work, memory_order_relaxed);
  while (work) {
    range rest = *taken = unpack(work);
    uint32_t count = 1 + (rest.end - rest.begin) / SHARE;
    if (back) {
      taken->begin = rest.end -= count;
    } else {
      taken->end = rest.begin += count;
    }
    if (atomic_compare_exchange_weak(&from->work, &work, pack(rest))) return true;
  }
  return false;
}

static bool run_range(const tsm_job *job, range work) {
  void *scratch = tsm_thread_scratch(job->scratch_bytes);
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
static uint32_t drain(tsm_pool *pool, lane *from, bool back) {
  uint32_t done = 0;
  for (range work; take(from, back, &work); done += work.end - work.begin) {
    if (!run_range(&pool->job, work)) pool->out_of_memory = true;
  }
  return done;
}

static uint32_t steal(tsm_pool *pool, uint32_t thief) {
  uint32_t done = 0;
  for (uint32_t step = 1; step < pool->job_lanes; step++) {
    done += drain(pool, &pool->lanes[(thief + step) % pool->job_lanes], true);
  }
  return done;
}

static void wait_until(bool (*ready)(lane *), lane *self) {
  int64_t start = 0;
  for (uint32_t spins = 1; !ready(self); spins++) {
    tsm_pause();
    if (spins % SPINS_PER_CLOCK_READ) continue;
    int64_t now = tsm_now_ns();
    if (!start) start = now;
    if (now - start > SLEEP_AFTER_NS) {
      /* Either this sees the news, or the thread that brings it sees `asleep`. */
      self->asleep = true;
      if (!ready(self)) tsm_bell_wait(&self->bell);
      self->asleep = false;
      start = 0;
    } else if (now - start > YIELD_AFTER_NS) {
      tsm_thread_yield();
    }
  }
}

static void wake(lane *other) {
  if (other->asleep && atomic_exchange(&other->asleep, false)) tsm_bell_ring(&other->bell);
}

static bool has_orders(lane *self) { return self->work || self->pool->stopping; }

static bool is_finished(lane *self) { return self->pool->unfinished == 0; }

static void worker_main(void *argument) {
  lane *self = argument;
  tsm_pool *pool = self->pool;
  while (!pool->stopping) {
    wait_until(has_orders, self);
    uint32_t done = drain(pool, self, false);
    if (!done) continue; /* It was all stolen, so the job may be gone. */
    done += steal(pool, (uint32_t)(self - pool->lanes));
    if (atomic_fetch_sub(&pool->unfinished, done) == done) wake(&pool->lanes[0]);
  }
}

/* If the system refuses a thread, the pool makes do with those that it got. */
static void start_workers(tsm_pool *pool) {
  pool->started = true;
  while (pool->running < pool->threads && tsm_thread_start(&pool->lanes[pool->running].thread)) {
    pool->running++;
  }
}

static void hand_out(tsm_pool *pool, const tsm_job *job, uint32_t count) {
  uint32_t lanes = count < pool->running ? count : pool->running;
  pool->job = *job;
  pool->job_lanes = lanes;
  atomic_store_explicit(&pool->out_of_memory, false, memory_order_relaxed);
  atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
  for (uint64_t i = 0; i < lanes; i++) {
    range work = {(uint32_t)(count * i / lanes), (uint32_t)(count * (i + 1) / lanes)};
    atomic_store_explicit(&pool->lanes[i].work, pack(work), memory_order_release);
  }
  /* One fence for all the lanes lets their cache misses overlap. */
  atomic_thread_fence(memory_order_seq_cst);
  for (uint32_t i = 1; i < lanes; i++) wake(&pool->lanes[i]);
}

static bool try_acquire(tsm_pool *pool) {
  return !atomic_exchange_explicit(&pool->busy, true, memory_order_acquire);
}

static void release(tsm_pool *pool) {
  atomic_store_explicit(&pool->busy, false, memory_order_release);
}

bool tsm_pool_run(tsm_pool *pool, const tsm_job *job) {
  const uint32_t *grid = job->dispatch.workgroup_count;
  uint32_t count = grid[0] * grid[1] * grid[2];
  if (count == 0) return true;
  if (count == 1 || pool->threads == 1 || pool->stopping || !try_acquire(pool)) {
    return run_range(job, (range){0, count});
  }
  if (!pool->started) start_workers(pool);
  hand_out(pool, job, count);
  uint32_t done = drain(pool, &pool->lanes[0], false);
  done += steal(pool, 0);
  if (atomic_fetch_sub(&pool->unfinished, done) != done) wait_until(is_finished, &pool->lanes[0]);
  bool succeeded = !pool->out_of_memory;
  release(pool);
  return succeeded;
}

static void initialize(tsm_pool *pool, uint32_t threads) {
  memset(pool, 0, sizeof *pool + threads * sizeof(lane));
  pool->threads = threads;
  pool->running = 1;
  for (lane *each = pool->lanes; each < pool->lanes + threads; each++) {
    tsm_bell_init(&each->bell);
    each->thread = (tsm_thread){.run = worker_main, .argument = each};
    each->pool = pool;
  }
}

tsm_pool *tsm_pool_create(uint32_t threads) {
  tsm_pool *pool = tsm_aligned_alloc(sizeof *pool + threads * sizeof(lane));
  if (pool) initialize(pool, threads);
  return pool;
}

void tsm_pool_stop(tsm_pool *pool) {
  pool->stopping = true;
  while (!try_acquire(pool)) tsm_thread_yield();
  for (uint32_t i = 1; i < pool->running; i++) wake(&pool->lanes[i]);
  for (uint32_t i = 1; i < pool->running; i++) tsm_thread_join(&pool->lanes[i].thread);
  pool->running = 1;
  pool->started = true;
  release(pool);
}

void tsm_pool_destroy(tsm_pool *pool) {
  tsm_pool_stop(pool);
  for (uint32_t i = 0; i < pool->threads; i++) tsm_bell_destroy(&pool->lanes[i].bell);
  tsm_aligned_free(pool);
}

void tsm_pool_after_fork(tsm_pool *pool) {
  bool stopping = pool->stopping;
  initialize(pool, pool->threads);
  pool->stopping = stopping;
}
