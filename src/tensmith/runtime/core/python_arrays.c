#include "python_arrays.h"

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "an array's shape serves as a tensor's");

static PyObject *array_type, *memory_type, *dtype_name;

/* The base of an output's array, which keeps its buffer alive. */
typedef struct {
  void *head[4]; /* Room for what any build of Python puts first. */
  tsm_buffer *buffer;
} memory_object;

static int view_memory(PyObject *self, Py_buffer *view, int flags) {
  const tsm_buffer *buffer = ((memory_object *)self)->buffer;
  return PyBuffer_FillInfo(view, self, buffer->host, buffer->size, false, flags);
}

static void free_memory(PyObject *self) {
  tsm_object_release(((memory_object *)self)->buffer);
  PyObject_Free(self);
  Py_DecRef(memory_type);
}

bool tsm_arrays_init(PyObject *ndarray) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, (void (*)(void))view_memory},
                                {Py_tp_dealloc, (void (*)(void))free_memory},
                                {0, NULL}};
  static PyType_Spec spec = {"tensmith.Memory", sizeof(memory_object), 0,
                             Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  if (dtype_name) return true;
  Py_IncRef(array_type = ndarray);
  return (memory_type = PyType_FromSpec(&spec)) &&
         (dtype_name = PyUnicode_InternFromString("dtype"));
}

static bool is_array_of(PyObject *object, PyObject *dtype) {
  PyObject *type = PyObject_Type(object);
  PyObject *own = type == array_type ? PyObject_GetAttr(object, dtype_name) : NULL;
  bool is_equal = own && PyObject_RichCompareBool(own, dtype, Py_EQ) == 1;
  Py_DecRef(own);
  Py_DecRef(type);
  return is_equal;
}

static bool view_next(PyObject *object, PyObject *dtype, tsm_arrays *arrays) {
  Py_buffer *view = &arrays->views[arrays->count];
  if (!object || !is_array_of(object, dtype)) return false;
  if (PyObject_GetBuffer(object, view, PyBUF_ND) < 0) {
    PyErr_Clear();
    return false;
  }
  arrays->objects[arrays->count] = object;
  arrays->are_resident[arrays->count] = false;
  arrays->tensors[arrays->count++] =
      (tsm_tensor){.rank = view->ndim, .shape = (const int64_t *)view->shape, .data = view->buf};
  return true;
}

static bool view_resident(PyObject *object, tsm_arrays *arrays) {
  Py_buffer *view = &arrays->views[arrays->count];
  PyObject *buffer, *shape;
  long long address;
  if (!object || !PyArg_ParseTuple(object, "OOL", &buffer, &shape, &address)) return false;
  if (PyObject_GetBuffer(shape, view, PyBUF_SIMPLE) < 0) return false;
  arrays->objects[arrays->count] = buffer;
  arrays->are_resident[arrays->count] = true;
  arrays->tensors[arrays->count++] = (tsm_tensor){
      .rank = (int32_t)(view->len / 8), .shape = view->buf, .data = (void *)(intptr_t)address};
  return true;
}

bool tsm_arrays_view(PyObject *sequence, PyObject *dtypes, bool may_be_resident,
                     tsm_arrays *arrays) {
  size_t count = (size_t)PyTuple_Size(dtypes);
  size_t bytes_for_each = sizeof(Py_buffer) + sizeof(tsm_tensor) + sizeof(void *) + sizeof(bool);
  *arrays = (tsm_arrays){.views = tsm_allocate(count * bytes_for_each, TSM_PLAIN)};
  if (!arrays->views) return PyErr_NoMemory();
  arrays->tensors = (tsm_tensor *)(arrays->views + count);
  arrays->objects = (void **)(arrays->tensors + count);
  arrays->are_resident = (bool *)(arrays->objects + count);
  bool is_viewed = true;
  for (Py_ssize_t i = 0; is_viewed && i < (Py_ssize_t)count; i++) {
    PyObject *object = PySequence_GetItem(sequence, i);
    is_viewed = view_next(object, PyTuple_GetItem(dtypes, i), arrays) ||
                (may_be_resident && view_resident(object, arrays));
    Py_DecRef(object);
  }
  return is_viewed;
}

void tsm_arrays_close(tsm_arrays *arrays) {
  for (size_t i = 0; i < arrays->count; i++) PyBuffer_Release(&arrays->views[i]);
  tsm_free(arrays->views);
}

PyObject *tsm_array_of(const tsm_output *output, PyObject *dtype) {
  PyObject *shape = tsm_python_integers(output->shape, (size_t)output->rank), *array = NULL;
  if (output->buffer->placement == TSM_FOR_CALLER) {
    return Py_BuildValue("(ON)", output->buffer->handle.pointer, shape);
  }
  PyObject *memory = shape ? PyType_GenericAlloc(memory_type, 0) : NULL;
  if (memory) {
    ((memory_object *)memory)->buffer = tsm_object_retain(output->buffer);
    array = PyObject_CallFunctionObjArgs(array_type, shape, dtype, memory, NULL);
  }
  Py_DecRef(memory);
  Py_DecRef(shape);
  return array;
}

PyObject *tsm_arrays_of(const tsm_output *outputs, PyObject *dtypes) {
  Py_ssize_t count = PyTuple_Size(dtypes);
  PyObject *arrays = PyTuple_New(count);
  for (Py_ssize_t i = 0; arrays && i < count; i++) {
    tsm_python_put(&arrays, (size_t)i, tsm_array_of(&outputs[i], PyTuple_GetItem(dtypes, i)));
  }
  return arrays;
}
