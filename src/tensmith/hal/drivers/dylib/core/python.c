/* The calls that are too frequent for ctypes, as Python functions. native.py describes them. */
#include <stdlib.h>

#include "python_abi.h"
#include "replay.h"

/* How often a replay takes the GIL back, to see whether Ctrl-C was pressed. */
#define SIGNAL_CHECK_NS 100000000

/* Outcomes of `execute` besides those of a replay. */
enum { BAD_SLOT = TSM_GRID_TOO_LARGE + 1, BAD_PARAMETER };

/* A finished command buffer. */
typedef struct {
  int64_t dispatch_count;
  int64_t most_bindings;
  int64_t slot_count;
  struct {
    int64_t bytes; /* Negative if no command uses the slot. */
    int64_t written;
  } slots[]; /* After these come the commands. */
} recording;

static PyObject *memory_name;

static bool get_view(PyObject *object, Py_buffer *view) {
  if (PyObject_CheckBuffer(object)) return PyObject_GetBuffer(object, view, PyBUF_SIMPLE) == 0;
  PyObject *memory = PyObject_GetAttr(object, memory_name); /* That of a DylibBuffer. */
  bool found = memory && PyObject_GetBuffer(memory, view, PyBUF_SIMPLE) == 0;
  Py_DecRef(memory);
  return found;
}

/* Returns the first slot that does not fit, or -1. The views keep the memory alive and in place. */
static int64_t bind(const recording *commands, PyObject *table, Py_buffer *views, void **slots) {
  for (int64_t i = 0; i < commands->slot_count; i++) {
    if (commands->slots[i].bytes < 0) continue;
    PyObject *item = PySequence_GetItem(table, i);
    bool found = item && get_view(item, &views[i]);
    Py_DecRef(item);
    if (!found || views[i].len < commands->slots[i].bytes) return i;
    if (views[i].readonly && commands->slots[i].written) return i;
    slots[i] = views[i].buf;
  }
  return -1;
}

/* Returns the first item that is no 64-bit integer, or -1. */
static int64_t read_integers(PyObject *sequence, Py_ssize_t count, int64_t *integers) {
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *item = PySequence_GetItem(sequence, i);
    if (item) integers[i] = PyLong_AsLongLong(item);
    Py_DecRef(item);
    if (PyErr_Occurred()) return i;
  }
  return -1;
}

static PyObject *failure(int outcome, int64_t detail, int64_t begun) {
  PyErr_Clear();
  return Py_BuildValue("(iLL)", outcome, (long long)detail, (long long)begun);
}

static PyObject *run(tsm_queue *queue, const recording *commands, tsm_submission *submission) {
  tsm_outcome outcome;
  do {
    PyThreadState *thread = PyEval_SaveThread();
    outcome = tsm_replay(queue->pool, submission, SIGNAL_CHECK_NS);
    PyEval_RestoreThread(thread);
    if (outcome == TSM_PAUSED && PyErr_CheckSignals() < 0) return NULL;
  } while (outcome == TSM_PAUSED);
  queue->submissions++;
  if (outcome != TSM_DONE) return failure((int)outcome, submission->status, submission->begun);
  queue->dispatches_run += commands->dispatch_count;
  return Py_BuildValue(""); /* None */
}

static PyObject *execute(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_queue *queue = PyLong_AsVoidPtr(arguments[0]);
  const char *words = PyBytes_AsString(arguments[1]);
  PyObject *table = arguments[2], *parameters = arguments[3];
  Py_ssize_t parameter_count = PySequence_Size(parameters);
  if (!words || parameter_count < 0) return NULL;

  const recording *commands = (const recording *)words;
  int64_t slot_count = commands->slot_count;
  int64_t word_count = slot_count + commands->most_bindings + parameter_count;
  size_t view_bytes = (size_t)(slot_count + 1) * sizeof(Py_buffer);
  Py_buffer *views = calloc(1, view_bytes + (size_t)word_count * sizeof(int64_t));
  if (!views) return PyErr_NoMemory();
  void **slots = (void **)(views + slot_count);
  int64_t *values = (int64_t *)(slots + slot_count + commands->most_bindings);
  tsm_submission submission = {
      .next = (const tsm_command *)(commands->slots + slot_count),
      .end = (const tsm_command *)(words + PyBytes_Size(arguments[1])),
      .slots = slots,
      .bindings = slots + slot_count,
      .parameters = values,
      .times = PyLong_AsVoidPtr(arguments[4]),
  };

  PyObject *result;
  int64_t culprit;
  if ((culprit = bind(commands, table, views, slots)) >= 0) {
    result = failure(BAD_SLOT, culprit, 0);
  } else if ((culprit = read_integers(parameters, parameter_count, values)) >= 0) {
    result = failure(BAD_PARAMETER, culprit, 0);
  } else {
    result = run(queue, commands, &submission);
  }
  for (int64_t i = 0; i < slot_count; i++) PyBuffer_Release(&views[i]);
  free(views);
  return result;
}

static PyObject *address_of(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  Py_buffer view;
  if (!get_view(arguments[0], &view)) return NULL;
  PyObject *address = PyLong_FromVoidPtr(view.buf);
  PyBuffer_Release(&view);
  return address;
}

TSM_EXPORT PyObject *tsm_python_functions(void) {
  static PyMethodDef methods[] = {
      {"execute", execute, METH_FASTCALL, NULL},
      {"address_of", address_of, METH_FASTCALL, NULL},
  };
  memory_name = PyUnicode_InternFromString("memory");
  if (!memory_name) return NULL;
  return Py_BuildValue("(NN)", PyCFunction_NewEx(&methods[0], NULL, NULL),
                       PyCFunction_NewEx(&methods[1], NULL, NULL));
}
