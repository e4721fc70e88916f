/* Builds Python's tuples. The caller holds the GIL, and NULL means that an exception is raised. */
#ifndef TSM_PYTHON_TUPLES_H
#define TSM_PYTHON_TUPLES_H

#include <stdint.h>

#include "python_abi.h"

/* Gives a new tuple the reference to `item`. If that is NULL, the tuple is freed and becomes so. */
static inline void tsm_python_put(PyObject **tuple, size_t place, PyObject *item) {
  if (item) {
    PyTuple_SetItem(*tuple, (Py_ssize_t)place, item);
  } else {
    Py_DecRef(*tuple);
    *tuple = NULL;
  }
}

static inline PyObject *tsm_python_integers(const int64_t *numbers, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) {
    tsm_python_put(&tuple, i, PyLong_FromLongLong(numbers[i]));
  }
  return tuple;
}

#endif
