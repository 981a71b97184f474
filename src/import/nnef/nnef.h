/* nnef.h: the NNEF format, with tract's extensions. */
#ifndef RN_IMPORT_NNEF_NNEF_H
#define RN_IMPORT_NNEF_NNEF_H

#include "import/model.h"

extern const rn_format rn_nnef_format;

#endif
