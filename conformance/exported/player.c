/* Repeats on exported models what Python did with them, and prints what comes out otherwise.
 *
 *     player SCRIPT
 *
 * sessions.py writes the script. `models.h` includes each model's header, and defines `load`. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

enum {
  CALL,
  RESET,
  CLONE,
  TRUNCATE,
  LENGTH,
  TRUNCATE_ROW,
  RESET_ROW,
  ROW_LENGTH,
  SAVE,
  RESTORE,
  CLOSE
};
enum { MOST_CLONES = 8, MOST_ROWS = 8, CALLERS = 3 };

typedef struct {
  size_t count;
  tsm_tensor *items;
} tensors;

typedef struct {
  int64_t action, slot, number, status;
  const char *function, *message;
  tensors inputs, outputs;
} step;

typedef struct {
  const char *name;
  int64_t model, is_stateless, is_exact, step_count;
  step *steps;
} session;

/* One run through a session. */
typedef struct {
  const session *session;
  bool brings_memory; /* for the outputs */
  tsm_model *models[MOST_CLONES];
  const char *problem;
  int64_t position;
} take;

/* Reading. All is in words of 64 bits, and a length comes before what it counts. */

static int64_t *cursor;

static int64_t word(void) { return *cursor++; }

static void *bytes(void) {
  int64_t size = word();
  void *start = cursor;
  cursor += (size + 7) / 8;
  return size < 0 ? NULL : start;
}

static tensors read_tensors(void) {
  tensors list = {(size_t)word(), NULL};
  list.items = calloc(list.count + 1, sizeof *list.items);
  for (tsm_tensor *tensor = list.items; tensor < list.items + list.count; tensor++) {
    tensor->dtype = (tsm_dtype)word();
    tensor->rank = (int32_t)word();
    tensor->shape = bytes();
    tensor->data = bytes();
  }
  return list;
}

static session read_session(void) {
  session s = {.name = bytes()};
  s.model = word(), s.is_stateless = word(), s.is_exact = word(), s.step_count = word();
  s.steps = calloc((size_t)s.step_count + 1, sizeof *s.steps);
  for (step *each = s.steps; each < s.steps + s.step_count; each++) {
    each->action = word(), each->slot = word(), each->number = word(), each->status = word();
    each->function = bytes(), each->message = bytes();
    each->inputs = read_tensors(), each->outputs = read_tensors();
  }
  return s;
}

static void free_session(session *s) {
  for (step *each = s->steps; each < s->steps + s->step_count; each++) {
    free(each->inputs.items);
    free(each->outputs.items);
  }
  free(s->steps);
}

/* Comparing */

static size_t size_of(const tsm_tensor *tensor) {
  size_t size = tsm_dtype_size(tensor->dtype);
  for (int32_t axis = 0; axis < tensor->rank; axis++) size *= (size_t)tensor->shape[axis];
  return size;
}

/* Other kernels than Python's round differently. */
static bool are_close(const float *actual, const float *expected, size_t count) {
  double error = 0, norm = 0;
  for (size_t n = 0; n < count; n++) {
    double wanted = (double)expected[n], difference = (double)actual[n] - wanted;
    if (actual[n] == expected[n] || (isnan(actual[n]) && isnan(wanted))) difference = 0;
    error += difference * difference;
    norm += isfinite(wanted) ? wanted * wanted : 0;
  }
  return error <= 1e-10 * norm;
}

static bool are_same(const tsm_tensor *actual, const tsm_tensor *expected, bool is_exact) {
  if (actual->dtype != expected->dtype || actual->rank != expected->rank) return false;
  for (int32_t axis = 0; axis < actual->rank; axis++) {
    if (actual->shape[axis] != expected->shape[axis]) return false;
  }
  size_t size = size_of(expected);
  if (!is_exact && actual->dtype == TSM_FLOAT32) {
    return are_close(actual->data, expected->data, size / sizeof(float));
  }
  return !size || memcmp(actual->data, expected->data, size) == 0;
}

/* Playing */

static int64_t row_of(const step *s) { return *(const int64_t *)s->inputs.items->data; }

static tsm_status row_length(tsm_model *model, int64_t row, int64_t *length) {
  int64_t lengths[MOST_ROWS];
  tsm_status status = tsm_row_lengths(model, lengths, tsm_row_count(model));
  if (!status) *length = lengths[row];
  return status;
}

static tsm_status act(take *t, const step *s, tsm_tensor *outputs, int64_t *number) {
  tsm_model *model = t->models[s->slot];
  const tensors *in = &s->inputs;
  switch (s->action) {
    case CALL: return tsm_call(model, s->function, in->items, in->count, outputs, s->outputs.count);
    case RESET: return tsm_reset(model);
    case CLONE: return tsm_clone(model, &t->models[s->number]);
    case TRUNCATE: return tsm_truncate(model, s->number);
    case LENGTH: return tsm_length(model, number);
    case TRUNCATE_ROW: return tsm_truncate_row(model, row_of(s), s->number);
    case RESET_ROW: return tsm_reset_row(model, s->number);
    case ROW_LENGTH: return row_length(model, row_of(s), number);
    case SAVE: return tsm_save_state(model, outputs, s->outputs.count);
    case RESTORE: return tsm_restore_state(model, in->items, in->count);
    default: tsm_close(model), t->models[s->slot] = NULL; return TSM_OK;
  }
}

/* Takes the next step, and notes in `problem` how it differs. */
static tsm_status try_step(take *t) {
  const step *s = &t->session->steps[t->position];
  size_t count = s->outputs.count;
  bool brings_memory = t->brings_memory && s->status == TSM_OK;
  tsm_tensor *outputs = calloc(count + 1, sizeof *outputs);
  for (size_t n = 0; brings_memory && n < count; n++) {
    outputs[n] = s->outputs.items[n];
    outputs[n].data = malloc(size_of(&outputs[n]) ? size_of(&outputs[n]) : 1);
  }
  int64_t number = s->number;
  tsm_status status = act(t, s, outputs, &number);
  t->problem = NULL;
  if (status != s->status || (status && strcmp(tsm_last_error(), s->message) != 0)) {
    t->problem = status ? tsm_last_error() : "it did not fail";
  } else if (number != s->number) {
    t->problem = "the length differs";
  }
  for (size_t n = 0; !status && !t->problem && n < count; n++) {
    bool is_same = are_same(&outputs[n], &s->outputs.items[n], t->session->is_exact);
    if (!is_same) t->problem = "an output differs";
  }
  if (!status) tsm_release(outputs, count);
  for (size_t n = 0; brings_memory && n < count; n++) free(outputs[n].data);
  free(outputs);
  return status;
}

static bool report(const take *t, const char *mode) {
  if (!t->problem) return true;
  printf("FAILED %s: %s, step %d: %s\n", t->session->name, mode, (int)t->position, t->problem);
  return false;
}

static bool start(take *t, int32_t threads) {
  tsm_options options = {.threads = threads, .mmap = t->brings_memory};
  tsm_status status = load(t->session->model, &options, t->models);
  t->problem = status ? tsm_last_error() : NULL;
  return !status;
}

static void go_on(take *t) {
  while (!t->problem && t->position < t->session->step_count) {
    try_step(t);
    t->position += !t->problem;
  }
}

static void close_from(take *t, int slot) {
  while (slot < MOST_CLONES) tsm_close(t->models[slot++]);
}

/* On one thread with the defaults, and on several with mapped weights and the caller's outputs. */
static void play_alone(const session *s) {
  for (int32_t threads = 1; threads <= 3; threads += 2) {
    take t = {.session = s, .brings_memory = threads > 1};
    start(&t, threads);
    go_on(&t);
    report(&t, threads > 1 ? "with 3 threads" : "with 1 thread");
    close_from(&t, 0);
  }
}

#ifdef _WIN32
static DWORD WINAPI caller(void *t) {
#else
static void *caller(void *t) {
#endif
  go_on(t);
  report(t, "among several callers");
  return 0;
}

/* Callers share a model that has no state. Otherwise each has a clone. */
static void play_together(const session *s) {
  take first = {.session = s}, takes[CALLERS];
  if (!start(&first, 2)) {
    report(&first, "at load");
    return;
  }
  for (int n = 0; n < CALLERS; n++) {
    takes[n] = (take){.session = s, .brings_memory = n % 2, .models = {first.models[0]}};
    if (!s->is_stateless && tsm_clone(first.models[0], takes[n].models)) abort();
  }
#ifdef _WIN32
  HANDLE threads[CALLERS];
  for (int n = 0; n < CALLERS; n++) threads[n] = CreateThread(NULL, 0, caller, &takes[n], 0, NULL);
  if (WaitForMultipleObjects(CALLERS, threads, TRUE, INFINITE) == WAIT_FAILED) abort();
#else
  pthread_t threads[CALLERS];
  for (int n = 0; n < CALLERS; n++) {
    if (pthread_create(&threads[n], NULL, caller, &takes[n])) abort();
  }
  for (int n = 0; n < CALLERS; n++) pthread_join(threads[n], NULL);
#endif
  for (int n = 0; n < CALLERS; n++) close_from(&takes[n], s->is_stateless != 0);
  close_from(&first, 0);
}

#ifdef STARVE
/* The linker's --wrap sends the library's allocations here. */
void *__real_tsm_allocate(size_t size, int kind);
void *__wrap_tsm_allocate(size_t size, int kind);

static _Atomic int64_t allocations_left = -1;

void *__wrap_tsm_allocate(size_t size, int kind) {
  return allocations_left-- == 0 ? NULL : __real_tsm_allocate(size, kind);
}

static bool says_so(take *t, tsm_status status) {
  return t->problem && status && allocations_left < 0 && strstr(tsm_last_error(), "memory");
}

/* Whatever meets the one failing allocation must say so, and must work if it is tried again. Only
 * a state that was being overwritten may be lost, and must then be refused. */
static void go_on_starved(take *t) {
  while (!t->problem && t->position < t->session->step_count) {
    if (says_so(t, try_step(t)) && try_step(t) && strstr(tsm_last_error(), "failed midway")) {
      t->problem = NULL;
      return;
    }
    t->position += !t->problem;
  }
}

static int64_t starvations;

static void play_starved(const session *s) {
  bool has_failed = true, is_right = true;
  for (int64_t allowed = 0; has_failed && is_right; allowed++, starvations += has_failed) {
    take t = {.session = s};
    allocations_left = allowed;
    if (!start(&t, 2) && says_so(&t, TSM_LOAD_ERROR)) start(&t, 2);
    go_on_starved(&t);
    close_from(&t, 0);
    has_failed = allocations_left < 0;
    allocations_left = -1;
    is_right = report(&t, "with an allocation failing");
  }
}
#endif

static void play(const session *s) {
  play_alone(s);
  play_together(s);
#ifdef STARVE
  play_starved(s);
#endif
  printf("PLAYED %s\n", s->name);
  fflush(stdout);
}

int main(int argc, char **argv) {
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  int64_t size;
  if (!file || fread(&size, sizeof size, 1, file) != 1) return 2;
  int64_t *script = cursor = malloc((size_t)size);
  if (fread(script, (size_t)size, 1, file) != 1) abort();
  fclose(file);
  for (int64_t count = word(); count > 0; count--) {
    session s = read_session();
    play(&s);
    free_session(&s);
  }
  free(script);
#ifdef STARVE
  printf("STARVED %lld\n", (long long)starvations);
#endif
  return 0;
}
