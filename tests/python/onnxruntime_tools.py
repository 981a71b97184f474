"""The ways in which ONNX Runtime's optimisers and its quantiser rewrite a file.

A tool takes the source's path, the path to write, and example inputs.
"""

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

Level = onnxruntime.GraphOptimizationLevel


def optimiser(level, *disabled):
    def tool(source, target, _inputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        options.optimized_model_filepath = str(target)
        onnxruntime.InferenceSession(source, options, disabled_optimizers=set(disabled))

    return tool


def transformers_optimiser(model_type, *, half=False, **fusions):
    def tool(source, target, _inputs):
        from onnxruntime.transformers import fusion_options, optimizer

        options = fusion_options.FusionOptions(model_type)
        vars(options).update(fusions)
        model = optimizer.optimize_model(str(source), model_type, 0, 0, options, opt_level=1)
        if half:
            model.convert_float_to_float16(use_symbolic_shape_infer=False)
        model.save_model_to_file(str(target))

    return tool


def dynamic_quantiser(weight_type, **settings):
    def tool(source, target, _inputs):
        quantization.quantize_dynamic(
            source,
            target,
            weight_type=weight_type,
            reduce_range=True,  # on x86, ONNX Runtime saturates sums of large products
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **settings,
        )

    return tool


class OneExample(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


def static_quantiser(form, activation_type, *, extra=None, **settings):
    def tool(source, target, inputs):
        quantization.quantize_static(
            source,
            target,
            OneExample(inputs),
            form,
            activation_type=activation_type,
            reduce_range=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, **(extra or {})},
            **settings,
        )

    return tool


def chain(*tools):
    def tool(source, target, inputs):
        for i, each in enumerate(tools, 1):
            step = target if i == len(tools) else target.with_suffix(f".{i}.onnx")
            each(source, step, inputs)
            source = step

    return tool


basic, extended = optimiser(Level.ORT_ENABLE_BASIC), optimiser(Level.ORT_ENABLE_EXTENDED)
portable_layout = optimiser(Level.ORT_ENABLE_ALL, "NchwcTransformer")
dynamic = dynamic_quantiser(QuantType.QInt8, per_channel=True)
operators = static_quantiser(QuantFormat.QOperator, QuantType.QUInt8)
pairs = static_quantiser(QuantFormat.QDQ, QuantType.QInt8, per_channel=True)
unsigned_pairs = static_quantiser(QuantFormat.QDQ, QuantType.QUInt8)

OPTIMISERS = {"basic": basic, "extended": extended, "all but NCHWc": portable_layout}
QUANTISERS = {
    "dynamic": dynamic,
    "dynamic unsigned": dynamic_quantiser(QuantType.QUInt8),
    "dynamic, extended": chain(dynamic, extended),
    "operators": operators,
    "operators, all but NCHWc": chain(operators, portable_layout),
    "pairs": pairs,
    "pairs, extended": chain(pairs, extended),
    "unsigned pairs, all but NCHWc": chain(unsigned_pairs, portable_layout),
    "16-bit pairs": static_quantiser(
        QuantFormat.QDQ, QuantType.QUInt16, extra={"UseQDQContribOps": True}
    ),
}
