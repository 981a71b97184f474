/* source.h: the text of the kernel files that the build embeds. */
#ifndef RN_GPU_SOURCE_H
#define RN_GPU_SOURCE_H

#include "base/text.h"

/* Adds the source of `file`, such as rn_kernel_conv or a prelude, which is not readable as it is
 * embedded. Each file that it includes takes the place of the directive: kernels are compiled where
 * there are no files. */
void rn_source_add(rn_text *text, const char *file);

#endif
