#include "rows.h"

#include "failure.h"
#include "integer.h"
#include "state_tensors.h"

static tsm_status check_rows(const tsm_program *program, const tsm_tensor *rows) {
  uint8_t named[TSM_MOST_ROWS / 8] = {0};
  for (int64_t i = 0; i < rows->shape[0]; i++) {
    int64_t row = ((const int64_t *)rows->data)[i];
    tsm_status status = tsm_check_row(program, row);
    if (status) return status;
    if (named[row / 8] >> row % 8 & 1) {
      return tsm_fail(TSM_INPUT_ERROR, "input 'rows' names row %s twice", tsm_decimal(row).text);
    }
    named[row / 8] |= (uint8_t)(1 << row % 8);
  }
  return TSM_OK;
}

static int64_t longest_of(const int64_t *lengths, const tsm_tensor *rows) {
  int64_t most = 0;
  for (int64_t i = 0; i < rows->shape[0]; i++) {
    int64_t length = lengths[((const int64_t *)rows->data)[i]];
    if (length > most) most = length;
  }
  return most;
}

tsm_status tsm_rows_begin(const tsm_program *program, const tsm_tensor *rows, tsm_value *globals) {
  tsm_status status = check_rows(program, rows);
  for (uint32_t i = 0; !status && i < program->group_count; i++) {
    const tsm_length_group *group = &program->groups[i];
    int64_t longest = longest_of(tsm_group_lengths(group, globals), rows);
    tsm_assign(&globals[group->longest_global], tsm_integer(longest));
  }
  return status;
}

void tsm_rows_settle(const tsm_program *program, const tsm_entry *entry, const tsm_tensor *rows,
                     tsm_value *globals) {
  for (uint32_t i = 0; i < program->group_count; i++) {
    int64_t *lengths = tsm_group_lengths(&program->groups[i], globals);
    int64_t longest = globals[program->groups[i].longest_global].bits;
    int64_t added = longest - longest_of(lengths, rows);
    for (int64_t n = 0; n < rows->shape[0]; n++) {
      int64_t *own = &lengths[((const int64_t *)rows->data)[n]];
      *own = entry->replaces[i] ? longest : *own + added;
    }
  }
}
