/* What one model keeps between calls: its own values of the program's globals.
 *
 * A call works on a draft of the globals, which takes their place only if the call ends well. So a
 * failure undoes its changes to lengths, scalars and small tensors, and whatever it appended lies
 * past the length. Only a large tensor that it had begun to overwrite is lost, and then the state
 * says so. To a forked child, another thread's call is one that failed. */
#ifndef TSM_STATE_H
#define TSM_STATE_H

#include "machine.h"
#include "outputs.h"

struct tsm_model {
  tsm_machine *machine;
  tsm_mutex turn; /* Guards the next two. It is held for the whole of a call. */
  tsm_tuple *globals;
  bool is_lost;
  tsm_fork_watch fork;
};

/* A model in its first state, which shares the machine. The caller closes it. */
tsm_status tsm_model_create(tsm_machine *machine, tsm_model **model);

/* Fails for NULL. */
tsm_status tsm_check_model(const tsm_model *model);

/* Fails for a row that the state does not have. */
tsm_status tsm_check_row(const tsm_program *program, int64_t row);

/* Fails if the state is lost. The caller has the turn. */
tsm_status tsm_check_whole(const tsm_model *model);

/* One call's use of the state. All zeros stand for none. */
typedef struct {
  tsm_model *model; /* NULL unless it has the turn. */
  tsm_tuple *globals;
  const tsm_entry *entry;
  const tsm_tensor *rows; /* The input that names them, or NULL. */
} tsm_draft;

/* Waits for the turn, and points `context` to the draft. Even a draft that fails must be ended. */
tsm_status tsm_draft_begin(tsm_model *model, const tsm_entry *entry, const tsm_tensor *inputs,
                           tsm_context *context, tsm_draft *draft);

/* Updates the rows' lengths, and copies any memory of the caller's that is left in the globals. */
tsm_status tsm_draft_settle(tsm_draft *draft);

/* Gives up the turn, on the thread that took it. */
void tsm_draft_end(tsm_draft *draft, bool is_kept);

/* Copies the state, in the order of its specs. The caller owns the buffers, even on failure. */
tsm_status tsm_state_read(tsm_model *model, tsm_output *outputs);

#endif
