/* The CPU as a device: buffers are the host's memory, and recordings are replayed on a pool. */
#ifndef TSM_CPU_DEVICE_H
#define TSM_CPU_DEVICE_H

#include "device.h"
#include "linked.h"
#include "replay.h"

/* Whoever embeds it keeps `queue` and `weights` alive, and adds the device's `prepare`, whose
 * handle is an array of `tsm_entry_point`. */
typedef struct {
  tsm_device device;
  tsm_queue *queue;
  const tsm_weight *weights;
  bool labels_outputs; /* They go to C. A label is far larger than a small output. */
} tsm_cpu_device;

/* Fills in all else of the device's table. */
void tsm_cpu_device_init(tsm_cpu_device *cpu, int64_t memory_bytes);

#endif
