/* The functions of tensmith.h that measure the state and cut it back, as a whole or by row. */
#include "failure.h"
#include "integer.h"
#include "state_tensors.h"

/* Those from `first` up to, but without, `end`. */
typedef struct {
  uint32_t first, end;
} row_range;

static const tsm_program *program_of(const tsm_model *model) { return model->machine->program; }

static row_range all_rows(const tsm_model *model) {
  return (row_range){0, program_of(model)->row_count};
}

static row_range one_row(int64_t row) { return (row_range){(uint32_t)row, (uint32_t)row + 1}; }

static int64_t longest(const tsm_model *model, row_range rows) {
  int64_t most = 0;
  for (uint32_t i = 0; i < program_of(model)->state_count; i++) {
    if (!program_of(model)->state[i].is_measured) continue;
    const int64_t *lengths = tsm_state_lengths(model, i);
    for (uint32_t row = rows.first; row < rows.end; row++) {
      if (lengths[row] > most) most = lengths[row];
    }
  }
  return most;
}

static tsm_status cut_back(tsm_model *model, row_range rows, int64_t length) {
  const tsm_program *program = program_of(model);
  if (!program->grows) return tsm_fail(TSM_INPUT_ERROR, "the model has no state that grows");
  if (length < 0 || length > longest(model, rows)) {
    return tsm_fail(TSM_INPUT_ERROR, "cannot truncate to %s: the length is %s",
                    tsm_decimal(length).text, tsm_decimal(longest(model, rows)).text);
  }
  tsm_lock(&model->machine->lock); /* A forked child sees all of this, or none. */
  for (uint32_t i = 0; i < program->state_count; i++) {
    if (!program->state[i].is_measured) continue;
    int64_t *lengths = tsm_state_lengths(model, i);
    for (uint32_t row = rows.first; row < rows.end; row++) {
      if (lengths[row] > length) lengths[row] = length;
    }
  }
  tsm_unlock(&model->machine->lock);
  for (uint32_t i = 0; i < program->state_count; i++) {
    for (uint32_t row = rows.first; row < rows.end; row++) tsm_state_trim(model, i, row);
  }
  return TSM_OK;
}

/* The tensors of lengths are cleared too, and they come first. */
static tsm_status clear_row(tsm_model *model, uint32_t row) {
  tsm_status status = TSM_OK;
  model->is_lost = true;
  for (uint32_t i = 0; !status && i < program_of(model)->state_count; i++) {
    if (program_of(model)->state[i].has_rows) status = tsm_state_clear_row(model, i, row);
  }
  model->is_lost = status != TSM_OK;
  return status;
}

/* Unless it fails, the caller has the turn. */
static tsm_status take_turn(tsm_model *model, int64_t row) {
  tsm_status status = tsm_check_model(model);
  if (!status) status = tsm_check_row(program_of(model), row);
  if (status) return status;
  tsm_lock(&model->turn);
  status = tsm_check_whole(model);
  if (status) tsm_unlock(&model->turn);
  return status;
}

static tsm_status end_turn(tsm_model *model, tsm_status status) {
  tsm_unlock(&model->turn);
  return status;
}

tsm_status tsm_length(tsm_model *model, int64_t *length) {
  if (!length) return tsm_fail(TSM_INPUT_ERROR, "the place for the length is NULL");
  tsm_status status = take_turn(model, 0);
  if (status) return status;
  *length = longest(model, all_rows(model));
  return end_turn(model, TSM_OK);
}

tsm_status tsm_truncate(tsm_model *model, int64_t length) {
  tsm_status status = take_turn(model, 0);
  return status ? status : end_turn(model, cut_back(model, all_rows(model), length));
}

size_t tsm_row_count(const tsm_model *model) { return model ? program_of(model)->row_count : 0; }

tsm_status tsm_row_lengths(tsm_model *model, int64_t *lengths, size_t count) {
  if (!lengths) return tsm_fail(TSM_INPUT_ERROR, "the place for the lengths is NULL");
  if (model && count != tsm_row_count(model)) {
    return tsm_fail(TSM_INPUT_ERROR, "expected room for %s lengths, got %s",
                    tsm_decimal(program_of(model)->row_count).text,
                    tsm_decimal((int64_t)count).text);
  }
  tsm_status status = take_turn(model, 0);
  if (status) return status;
  for (uint32_t row = 0; row < count; row++) lengths[row] = longest(model, one_row(row));
  return end_turn(model, TSM_OK);
}

tsm_status tsm_truncate_row(tsm_model *model, int64_t row, int64_t length) {
  tsm_status status = take_turn(model, row);
  return status ? status : end_turn(model, cut_back(model, one_row(row), length));
}

tsm_status tsm_reset_row(tsm_model *model, int64_t row) {
  if (tsm_row_count(model) == 1 && row == 0) return tsm_reset(model);
  tsm_status status = take_turn(model, row);
  return status ? status : end_turn(model, clear_row(model, (uint32_t)row));
}
