/* parts.c: puts a refusal in the place of each part that is left out. The build defines RN_WITH_*
 * as 0 or 1, and RN_ABSENT_FORMATS if any importer is left out, for this file alone. */
#include "api/parts.h"

#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "import/nnef/nnef.h"
#include "import/onnx/onnx.h"
#include "import/tensorflow/tensorflow.h"
#include "import/tflite/tflite.h"

/* ---- Importers ---- */

#ifdef RN_ABSENT_FORMATS

static bool recognise_anything(rn_bytes file)
{
    (void)file;
    return true;
}

static rn_status refuse_file(rn_model *model, rn_bytes file, const rn_load_options *options)
{
    (void)model, (void)file, (void)options;
    return rn_fail(RN_ERR_UNSUPPORTED, "not a model that this build of runnel reads: it has %s",
                   RN_ABSENT_FORMATS);
}

static const rn_format absent_format = {.recognise = recognise_anything, .parse = refuse_file};

#endif

/* Formats with a magic number come first. */
const rn_format *const rn_formats[] = {
#if RN_WITH_TFLITE
    &rn_tflite_format,
#endif
#if RN_WITH_NNEF
    &rn_nnef_format,
#endif
#if RN_WITH_TENSORFLOW
    &rn_tensorflow_format,
#endif
#if RN_WITH_ONNX
    &rn_onnx_format,
#endif
#ifdef RN_ABSENT_FORMATS
    &absent_format,
#endif
};

const size_t rn_format_count = RN_COUNT_OF(rn_formats);

/* ---- Back ends ---- */

#define ABSENT_KIND(kind, name, option)                                                        \
    static rn_status list_##kind(rn_device_visitor *visit, void *context)                      \
    {                                                                                          \
        (void)visit, (void)context;                                                            \
        return rn_fail(RN_ERR_DEVICE, "runnel was built with " option "=OFF");                 \
    }                                                                                          \
    static rn_status open_##kind(int index, const rn_device_options *options, rn_device **out) \
    {                                                                                          \
        (void)index, (void)options, (void)out;                                                 \
        return list_##kind(NULL, NULL);                                                        \
    }                                                                                          \
    const rn_device_kind kind = {name, list_##kind, open_##kind}

#if RN_WITH_CPU
const char rn_host_device_name[] = "cpu";
#else
const char rn_host_device_name[] = "reference";
ABSENT_KIND(rn_cpu_kind, "cpu", "RUNNEL_WITH_CPU");
#endif

#if !RN_WITH_CUDA
ABSENT_KIND(rn_cuda_kind, "cuda", "RUNNEL_WITH_CUDA");
#endif

#if !RN_WITH_METAL
ABSENT_KIND(rn_metal_kind, "metal", "RUNNEL_WITH_METAL");
#endif

#if !RN_WITH_OPENCL
ABSENT_KIND(rn_opencl_kind, "opencl", "RUNNEL_WITH_OPENCL");

rn_status rn_opencl_adopt(void *id, void *queue, const rn_device_options *options, rn_device **out)
{
    (void)id, (void)queue;
    return rn_opencl_kind.open(-1, options, out);
}
#endif
