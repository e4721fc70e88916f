/* State with rows, each of its own length. A call's last input names the rows that it works on.
 *
 * The host program knows one length for tensors that grow alike: that of the call's longest row. It
 * only reads the tensor of the rows' own lengths, which is kept up to date here. */
#ifndef TSM_ROWS_H
#define TSM_ROWS_H

#include "state.h"

/* Checks the rows that a call names, and gives a draft of the globals the longest's lengths. */
tsm_status tsm_rows_begin(const tsm_program *program, const tsm_tensor *rows, tsm_value *globals);

/* Passes on to each of those rows what the call has done to these lengths. */
void tsm_rows_settle(const tsm_program *program, const tsm_entry *entry, const tsm_tensor *rows,
                     tsm_value *globals);

#endif
