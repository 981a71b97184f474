/* parts.h: what depends on the importers and back ends that the build was told to leave out. */
#ifndef RN_API_PARTS_H
#define RN_API_PARTS_H

#include "import/model.h"

/* In the order in which they are asked to recognise a file. */
extern const rn_format *const rn_formats[];
extern const size_t rn_format_count;

/* The name of the device that does the CPU's work: "cpu", or without that, "reference". */
extern const char rn_host_device_name[];

#endif
