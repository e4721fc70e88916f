/* The part of CPython's stable ABI, version 3.11, that the core calls. Declaring it here means
 * that building needs no Python headers, which many systems ship apart from Python. */
#ifndef TSM_PYTHON_ABI_H
#define TSM_PYTHON_ABI_H

#include <stddef.h>

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;
typedef ptrdiff_t Py_ssize_t;

typedef struct {
  void *buf;
  PyObject *obj;
  Py_ssize_t len, itemsize;
  int readonly, ndim;
  char *format;
  Py_ssize_t *shape, *strides, *suboffsets;
  void *internal;
} Py_buffer;

typedef struct {
  const char *ml_name;
  PyObject *(*ml_meth)(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
  int ml_flags;
  const char *ml_doc;
} PyMethodDef;

#define PyBUF_SIMPLE 0
#define METH_FASTCALL 0x80

void Py_DecRef(PyObject *object);
PyObject *Py_BuildValue(const char *format, ...);
void PyBuffer_Release(Py_buffer *view);
char *PyBytes_AsString(PyObject *bytes);
Py_ssize_t PyBytes_Size(PyObject *bytes);
PyObject *PyCFunction_NewEx(PyMethodDef *method, PyObject *self, PyObject *module);
int PyErr_CheckSignals(void);
void PyErr_Clear(void);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyEval_RestoreThread(PyThreadState *state);
PyThreadState *PyEval_SaveThread(void);
long long PyLong_AsLongLong(PyObject *number);
void *PyLong_AsVoidPtr(PyObject *number);
PyObject *PyLong_FromVoidPtr(void *pointer);
int PyObject_CheckBuffer(PyObject *object);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
int PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
PyObject *PySequence_GetItem(PyObject *sequence, Py_ssize_t index);
Py_ssize_t PySequence_Size(PyObject *sequence);
PyObject *PyUnicode_InternFromString(const char *text);

#endif
