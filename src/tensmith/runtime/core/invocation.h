/* One call of an entry point, from C or from Python. It has two steps, on one thread, so that the
 * state stays as it was if the outputs cannot be delivered in between. */
#ifndef TSM_INVOCATION_H
#define TSM_INVOCATION_H

#include "state.h"

typedef struct {
  /* The caller fills in these, and leaves zeros in the rest. */
  tsm_model *model;
  uint32_t entry;
  const tsm_tensor *inputs;      /* One for each of the signature's. */
  void *const *input_handles;    /* What the device knows each input as. Or NULL. */
  const tsm_tensor *own_outputs; /* As `tsm_call` takes them, checked. Or NULL. */
  tsm_status (*poll)(void);      /* As in a `tsm_interrupter`. */
  tsm_observer observer;
  const bool *are_resident; /* Whether the `data` of each input is the device's. Or NULL. */
  bool keeps_outputs;       /* On the device. */

  tsm_output *outputs; /* After a success. The caller may take their buffers. */
  tsm_draft draft;
} tsm_invocation;

/* Checks the inputs, and runs. Whatever it returns, `tsm_invocation_end` must follow. */
tsm_status tsm_invoke(tsm_invocation *call);

/* The call's changes to the state are kept if it `has_succeeded`. */
void tsm_invocation_end(tsm_invocation *call, bool has_succeeded);

#endif
