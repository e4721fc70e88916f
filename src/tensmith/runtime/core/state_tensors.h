/* One tensor of a state, among some globals. Of one that grows, only the part in use is read or
 * written. The caller has the turn. */
#ifndef TSM_STATE_TENSORS_H
#define TSM_STATE_TENSORS_H

#include "state.h"

/* One for each row. */
int64_t *tsm_group_lengths(const tsm_length_group *group, const tsm_value *globals);

/* How far each row of tensor number `index`, which must be one that grows, has grown. */
int64_t *tsm_state_lengths(const tsm_model *model, uint32_t index);

/* Its bytes at the longest row's length. */
int64_t tsm_state_bytes_in_use(const tsm_model *model, uint32_t index);

/* Gives it new memory, with undefined contents. */
tsm_status tsm_state_allocate(tsm_model *model, uint32_t index);

/* Gives it its first contents. */
tsm_status tsm_state_restart(tsm_model *model, uint32_t index);

/* Gives one row its first contents. If it grows, its length must be 0 already. */
tsm_status tsm_state_clear_row(tsm_model *model, uint32_t index, uint32_t row);

/* If it has rows that grow, gives back the memory past this one's length. */
void tsm_state_trim(tsm_model *model, uint32_t index, uint32_t row);

/* Copies it, with zeros past each row's length. The caller owns the output's buffer, even on
 * failure. */
tsm_status tsm_state_read_one(tsm_model *model, uint32_t index, tsm_output *output);

/* Sets its contents and its length from a tensor that fits. Rows must have their lengths already.
 */
tsm_status tsm_state_write_one(tsm_model *model, uint32_t index, const tsm_tensor *tensor);

/* Whether `tensors`, one for each of the state's, fit it. */
tsm_status tsm_state_check_fit(const tsm_program *program, const tsm_tensor *tensors);

#endif
