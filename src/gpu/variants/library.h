/* library.h: runs a conv or a matmul through a vendor's library. */
#ifndef RN_GPU_VARIANTS_LIBRARY_H
#define RN_GPU_VARIANTS_LIBRARY_H

#include "gpu/launch.h"
#include "gpu/library.h"

/* Drafts the call, and a map if the library leaves the bias or the epilogue undone. Returns the
 * call, which its step owns. Returns NULL and drafts nothing unless the settings name a library
 * that is present and has run the node's problem once. */
const rn_library_call *rn_library_draft(rn_draft *draft, const rn_node *node);

#endif
