/* One tensor of a state, among some globals. Of one that grows, only the part in use is read or
 * written. The caller has the turn. */
#ifndef TSM_STATE_TENSORS_H
#define TSM_STATE_TENSORS_H

#include "state.h"

/* How far tensor number `index` has grown, or 1 if its size is fixed. */
int64_t tsm_state_length(const tsm_model *model, uint32_t index);

/* Its bytes at that length. */
int64_t tsm_state_bytes_in_use(const tsm_model *model, uint32_t index);

/* Gives it new memory, with undefined contents. */
tsm_status tsm_state_allocate(tsm_model *model, uint32_t index);

/* Gives it its first contents. */
tsm_status tsm_state_restart(tsm_model *model, uint32_t index);

/* Copies it. The caller owns the output's buffer, even on failure. */
tsm_status tsm_state_read_one(tsm_model *model, uint32_t index, tsm_output *output);

/* Sets its contents and its length from a tensor that fits. */
tsm_status tsm_state_write_one(tsm_model *model, uint32_t index, const tsm_tensor *tensor);

/* Whether `tensors`, one for each of the state's, fit it. */
tsm_status tsm_state_check_fit(const tsm_program *program, const tsm_tensor *tensors);

#endif
