/* What this CPU can do. The compiler, Python's loader and exported libraries all ask here. */
#ifndef TSM_CPU_H
#define TSM_CPU_H

#include <stdbool.h>

#include "kernel.h"

/* Whether the CPU has a feature, and the operating system lets this process use it. Names are
 * those of formats/cpu_features.py; any other is absent. Any thread may ask. */
TSM_EXPORT bool tsm_cpu_has(const char *feature);

/* Writes what an x86 CPU calls itself, padded with spaces or zeros. Other CPUs write nothing. */
TSM_EXPORT void tsm_cpu_brand(char brand[48]);

#endif
