/* A program that is ready to run on one device: what a model shares with its clones. Any number of
 * threads may run its functions at once. */
#ifndef TSM_MACHINE_H
#define TSM_MACHINE_H

#include "arenas.h"
#include "fork.h"
#include "program.h"

typedef struct {
  tsm_object object;
  tsm_program *program;
  tsm_device *device;
  tsm_tuple *owned;   /* The globals, as the initializers left them. */
  tsm_tuple *globals; /* The same, but not counted. */
  tsm_arenas arenas;
  tsm_mutex lock; /* Of the arenas, the memos and each commit of state. It is held for moments. */
  tsm_fork_watch fork;
} tsm_machine;

/* Runs the program's initializers. The caller owns the machine, which shares the device. */
tsm_status tsm_machine_create(const void *image, tsm_device *device, tsm_status (*poll)(void),
                              tsm_machine **machine);

/* Memory of the caller's in which an output may be computed. */
typedef struct {
  void *data; /* NULL if there is none, or once it is taken. */
  int64_t size;
} tsm_destination;

/* Is told of each recording that has run: when it was submitted, by `tsm_now_ns`, and its times, as
 * a `tsm_execution` has them. A failure ends the call. */
typedef struct {
  tsm_status (*observe)(void *subject, const tsm_recording *recording, int64_t submitted_ns,
                        const int64_t *times); /* Or NULL. */
  void *subject;
} tsm_observer;

/* What one call has to itself. */
typedef struct {
  tsm_machine *machine;
  tsm_value *globals;
  bool *has_lost_state; /* Is set when a buffer that `is_watched` is about to be written. */
  tsm_destination *destinations; /* By their places among the entry point's results. */
  uint32_t destination_count;
  bool keeps_outputs; /* On the device. */
  tsm_interrupter interrupter;
  tsm_observer observer;
} tsm_context;

static inline tsm_placement tsm_output_placement(bool keeps_outputs) {
  return keeps_outputs ? TSM_FOR_CALLER : TSM_ON_HOST;
}

/* Runs a function of the program. `results` gets a tuple of what it returns, for the caller. */
tsm_status tsm_interpret(tsm_context *context, uint32_t function, const tsm_value *arguments,
                         uint32_t argument_count, tsm_tuple **results);

#endif
