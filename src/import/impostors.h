/* impostors.h: names what people open in place of a model, and says how to get one. */
#ifndef RN_IMPORT_IMPOSTORS_H
#define RN_IMPORT_IMPOSTORS_H

#include "base/common.h"

/* The end of a sentence that starts "this is", or NULL if the file may be a model. */
const char *rn_impostor_verdict(rn_bytes file);

/* The file that makes a folder a TensorFlow SavedModel, and the verdict on both. */
#define RN_SAVED_MODEL_FILE "saved_model.pb"
extern const char rn_saved_model_verdict[];

/* The one verdict that is safe on a file of raw weights too. */
bool rn_is_lfs_pointer(rn_bytes file);

#endif
