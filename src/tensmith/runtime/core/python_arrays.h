/* NumPy's arrays as tensors, and back. The caller holds the GIL. */
#ifndef TSM_PYTHON_ARRAYS_H
#define TSM_PYTHON_ARRAYS_H

#include "outputs.h"
#include "python_tuples.h"

/* Call it first, with `numpy.ndarray`. A failure raises. */
bool tsm_arrays_init(PyObject *ndarray);

/* Arrays that are kept alive and in place. */
typedef struct {
  size_t count;
  Py_buffer *views; /* Each array's, of which the first `count` are held. */
  tsm_tensor *tensors;
  void **objects;
  bool *are_resident;
} tsm_arrays;

/* Views a sequence of arrays. `dtypes` is a tuple with NumPy's type for each, and the caller adds
 * the `tsm_dtype` of each tensor. Returns false if one is not a contiguous and plain array of its
 * type, or if it raises. Either way, close them afterwards.
 *
 * If they `may_be_resident`, whatever is no array is as `call_placed` takes it in native.py. */
bool tsm_arrays_view(PyObject *sequence, PyObject *dtypes, bool may_be_resident,
                     tsm_arrays *arrays);
void tsm_arrays_close(tsm_arrays *arrays);

/* A new array that shares the output's buffer; or if that is on the device, it and the shape. */
PyObject *tsm_array_of(const tsm_output *output, PyObject *dtype);

/* A new tuple of such arrays, one for each of `dtypes`. */
PyObject *tsm_arrays_of(const tsm_output *outputs, PyObject *dtypes);

#endif
