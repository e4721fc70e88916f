/* The part of CPython's stable ABI, version 3.11, that the core calls. Declaring it here means
 * that building needs no Python headers, which many systems ship apart from Python. */
#ifndef TSM_PYTHON_ABI_H
#define TSM_PYTHON_ABI_H

#include <stdarg.h>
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

typedef struct {
  int slot;
  void (*function)(void);
} PyType_Slot;

typedef struct {
  const char *name;
  int basicsize, itemsize;
  unsigned flags;
  PyType_Slot *slots;
} PyType_Spec;

typedef int PyGILState_STATE;

#define METH_FASTCALL 0x80
#define Py_bf_getbuffer 1
#define Py_EQ 2
#define Py_tp_dealloc 52
#define Py_TPFLAGS_DISALLOW_INSTANTIATION 0x80
#define PyBUF_SIMPLE 0
#define PyBUF_ND 0x8

PyObject *Py_BuildValue(const char *format, ...);
void Py_DecRef(PyObject *object);
void Py_IncRef(PyObject *object);
PyObject *Py_VaBuildValue(const char *format, va_list values);
int PyArg_ParseTuple(PyObject *tuple, const char *format, ...);
int PyBuffer_FillInfo(Py_buffer *view, PyObject *owner, void *data, Py_ssize_t size, int readonly,
                      int flags);
void PyBuffer_Release(Py_buffer *view);
char *PyBytes_AsString(PyObject *bytes);
PyObject *PyBytes_FromStringAndSize(const char *data, Py_ssize_t size);
Py_ssize_t PyBytes_Size(PyObject *bytes);
PyObject *PyCFunction_NewEx(PyMethodDef *method, PyObject *self, PyObject *module);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destroy)(PyObject *capsule));
int PyErr_CheckSignals(void);
void PyErr_Clear(void);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyErr_SetObject(PyObject *type, PyObject *value);
void PyEval_RestoreThread(PyThreadState *state);
PyThreadState *PyEval_SaveThread(void);
PyGILState_STATE PyGILState_Ensure(void);
void PyGILState_Release(PyGILState_STATE state);
long long PyLong_AsLongLong(PyObject *number);
void *PyLong_AsVoidPtr(PyObject *number);
PyObject *PyLong_FromLongLong(long long number);
PyObject *PyLong_FromVoidPtr(void *pointer);
int PyModule_AddFunctions(PyObject *module, PyMethodDef *functions);
PyObject *PyObject_CallFunction(PyObject *callable, const char *format, ...);
PyObject *PyObject_CallFunctionObjArgs(PyObject *callable, ...);
PyObject *PyObject_CallObject(PyObject *callable, PyObject *arguments);
int PyObject_CheckBuffer(PyObject *object);
void PyObject_Free(void *memory);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
int PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
int PyObject_RichCompareBool(PyObject *left, PyObject *right, int relation);
PyObject *PyObject_Type(PyObject *object);
PyObject *PySequence_GetItem(PyObject *sequence, Py_ssize_t index);
Py_ssize_t PySequence_Size(PyObject *sequence);
PyObject *PyTuple_GetItem(PyObject *tuple, Py_ssize_t index);
PyObject *PyTuple_New(Py_ssize_t size);
int PyTuple_SetItem(PyObject *tuple, Py_ssize_t index, PyObject *item);
Py_ssize_t PyTuple_Size(PyObject *tuple);
PyObject *PyType_FromSpec(PyType_Spec *spec);
PyObject *PyType_GenericAlloc(PyObject *type, Py_ssize_t items);
PyObject *PyUnicode_DecodeUTF8(const char *text, Py_ssize_t size, const char *errors);
PyObject *PyUnicode_InternFromString(const char *text);

#endif
