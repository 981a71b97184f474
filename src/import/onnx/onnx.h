/* onnx.h: the ONNX format. */
#ifndef RN_IMPORT_ONNX_ONNX_H
#define RN_IMPORT_ONNX_ONNX_H

#include "import/model.h"

extern const rn_format rn_onnx_format;

#endif
