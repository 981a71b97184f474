"""Writes small NNEF models, and runs them in the two reference implementations."""

import io
import struct
import tarfile

import numpy as np

TRACT_TYPES = {"float32": "f32", "float16": "f16", "int64": "i64", "int32": "i32", "bool": "bool"}
TRACT_TYPES |= {"uint8": "u8", "int8": "i8"}
TRACT_HEAD = "extension tract_registry tract_core; extension tract_registry tract_transformers;"
TRACT_HEAD += " extension tract_registry tract_onnx; extension tract_registry tract_extra;"
STANDARD_HEAD = "extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
TRACT_VENDOR = 0x5452 << 16


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def raw_tensor_file(shape, bits, code, data):
    extents = [*shape, *[0] * (8 - len(shape))]
    header = struct.pack("<4B12I", 0x4E, 0xEF, 1, 0, len(data), len(shape), *extents, bits, code)
    return header.ljust(128, b"\0") + data


def tensor_file(array):
    code = {"f": 0, "u": 1, "i": 4, "b": 5}[array.dtype.kind]
    return raw_tensor_file(array.shape, 8 * array.itemsize, code, array.tobytes())


def declare_input(name, array, tract):
    if tract:
        kind = TRACT_TYPES[array.dtype.name]
        return f"{name} = tract_core_external(shape = {[*array.shape]}, datum_type = '{kind}');"
    kind = {"f": "scalar", "b": "logical"}.get(array.dtype.kind, "integer")
    return f"{name} = external<{kind}>(shape = {[*array.shape]});"


def model_files(body, inputs, weights=None, outputs="y", fragments="", tract=False):
    """The files of a graph whose `body` reads these arrays by their names."""
    weights = weights or {}
    lines = [declare_input(name, array, tract) for name, array in inputs.items()]
    lines += [
        f"{name} = variable<scalar>(shape = {[*array.shape]}, label = '{name}');"
        for name, array in weights.items()
    ]
    text = f"version 1.0;\n{TRACT_HEAD if tract else STANDARD_HEAD}\n{fragments}\n"
    text += f"graph g({', '.join(inputs)}) -> ({outputs})\n{{\n" + "\n".join([*lines, body, "}\n"])
    files = {f"{name}.dat": tensor_file(array) for name, array in weights.items()}
    return {"graph.nnef": text.encode(), **files}


def archive(files, mode="w", **options):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode, **options) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def run_in_khronos(folder, inputs):
    """Compound operations that its runtime lacks are expanded by the standard's own fragments."""
    import nnef

    compound = """clamp prelu softabs rms_pool separable_conv separable_deconv nearest_downsample
        nearest_upsample area_downsample local_response_normalization local_mean_normalization
        local_variance_normalization local_contrast_normalization l1_normalization l2_normalization
        batch_normalization moments add_n copy_n min_max_linear_quantize linear_quantize
        zero_point_linear_quantize logarithmic_quantize"""
    with nnef.Session(str(folder), lowered=compound.split()) as session:
        return [np.array(y) for y in session(*inputs.values())]


def tract_reader():
    import tract

    return tract.nnef().with_tract_transformers().with_tract_extra().with_onnx()


def run_in_tract(path, inputs):
    results = tract_reader().load(path).into_runnable().run(list(inputs.values()))
    return [np.array(y.to_numpy()) for y in results]


def assert_same(ours, theirs, tolerance=1e-5):
    assert len(ours) == len(theirs)
    for got, want in zip(ours.values(), theirs, strict=True):
        assert got.shape == want.shape
        assert got.dtype == want.dtype or got.dtype.kind == want.dtype.kind == "i"
        scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=10 * tolerance, atol=tolerance * scale)
