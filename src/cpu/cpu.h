/* cpu.h: the CPU back end. */
#ifndef RN_CPU_CPU_H
#define RN_CPU_CPU_H

#include "plan/backend.h"

/* Runs every node: with a fast kernel where it has one, else with the reference kernel. */
extern const rn_device_kind rn_cpu_kind;

#endif
