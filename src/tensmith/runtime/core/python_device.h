/* Devices that call the methods of a `Resources`, from runtime/resources.py, and keep it alive.
 *
 * Their functions take the GIL as they need it. One that fails may leave an exception raised, in
 * place of a message. */
#ifndef TSM_PYTHON_DEVICE_H
#define TSM_PYTHON_DEVICE_H

#include "cpu_device.h"
#include "python_abi.h"

/* Each makes a device that the caller owns, or returns NULL. The caller holds the GIL. */

/* Any device of `tensmith.hal`. The handle of each buffer is its object in Python. */
tsm_device *tsm_python_device_create(PyObject *resources, int64_t memory_bytes,
                                     bool shares_host_memory);

/* The CPU, which asks Python only to load executables. */
tsm_device *tsm_python_cpu_create(PyObject *resources, int64_t memory_bytes, tsm_queue *queue,
                                  const tsm_weight *weights);

#endif
