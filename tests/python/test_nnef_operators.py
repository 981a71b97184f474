"""Each NNEF operation against Khronos' runtime, tract, or NumPy where neither has it."""

import re

import numpy as np
import pytest
from nnef_models import (
    archive,
    assert_same,
    model_files,
    random,
    run_in_khronos,
    run_in_tract,
    write_folder,
)

import runnel

# A case is statements, or the expression for y. It gets those of these tensors that it mentions.
INPUTS = {
    "x": random(2, 4, 7, 6),
    "m": random(3, 5),
    "n": random(3, 5, seed=1),
    "row": random(3),
    "unit": np.tanh(random(3, 5)) * np.float32(0.9),
    "positive": np.abs(random(3, 5)) + np.float32(1.1),
    "halves": np.arange(-7, 8, dtype=np.float32).reshape(3, 5) / 2,
    "picks": np.int64([[2, 0], [1, 2]]),
    "wave": random(2, 20, 2),
    "q": random(2, 4, 3, 8),
    "k": random(2, 2, 5, 8),
    "v": random(2, 2, 5, 8, seed=1),
    "mask": random(1, 1, 3, 5),
    "h": random(2, 1, 4),
    "tokens": random(2, 5, 3),
    "narrow": random(3, 5).astype(np.float16),
    "codes": np.random.default_rng(0).integers(0, 256, (1, 4, 5, 5), np.uint8),
}
WEIGHTS = {
    "dense": random(4, 4, 3, 2),
    "wide": random(6, 4, 3, 2),
    "grouped": random(6, 2, 3, 3),
    "spread": random(4, 3, 3, 3),
    "planes": random(4, 1, 3, 3),
    "points": random(4, 4, 1, 1),
    "bias4": random(1, 4),
    "bias6": random(1, 6),
    "matrix": random(4, 5),
    "left": random(1, 1, 3, 7),
    "gru_w": random(12, 3),
    "gru_r": random(12, 4),
    "gru_b": random(1, 24),
    "taps": random(6),
    "code_taps": np.random.default_rng(1).integers(0, 256, (2, 4, 3, 3), np.uint8),
}


def each(pattern, names):
    return map(pattern.format, names.split())


STANDARD = [
    *each("{}(m)", "neg abs sign exp sin cos tan atan sinh cosh tanh asinh sqr"),
    *each("{}(m)", "copy sigmoid relu elu selu silu softplus"),
    *each("{}(positive)", "log log2 sqrt rsqrt rsqr rcp acosh"),
    *each("{}(unit)", "asin acos atanh"),
    *each("{}(halves)", "round floor ceil"),
    *each("{}(positive, row)", "add sub mul div pow min max lt gt le ge eq ne"),
    "or(and(not(m > 0.0), n < 0.0), halves == 1.0)",
    "select(n > 0.0, m, halves)",
    "clamp(m, -0.5, 0.5) + prelu(m, row) + leaky_relu(m, alpha = 0.2) + softabs(m, epsilon = 0.1)",
    "elu(m, alpha = 0.5)",
    "add_n([m, n, m * n]) + copy_n(m, times = 2)[1]",
    "cast<scalar>(m > 0.0)",
    "constant(shape = [3, 1], value = [1.0, 2.0, 3.0]) + m + constant(shape = [3], value = [4.0])",
    *each("{}_reduce(x, axes = [1, 3])", "sum mean min max"),
    *(f"{op}_reduce(x > 0.0, axes = [1])" for op in ("any", "all")),
    *(f"{op}_reduce(x, axes = [2])" for op in ("argmin", "argmax")),
    "sum_reduce(x, axes = [2], normalize = true)",
    "y, z = moments(x, axes = [2, 3]);",
    "softmax(x)",
    "l1_normalization(x, axes = [1], bias = 0.1) + l2_normalization(x, axes = [2], epsilon = 2.0)",
    "batch_normalization(x, bias4, sqr(bias4), bias4 * 2.0, -bias4, epsilon = 0.01)",
    "local_response_normalization(x, size = [1, 3, 1, 1], alpha = 0.3, beta = 0.75)",
    "local_contrast_normalization(x, size = [1, 1, 3, 3], bias = 0.1)",
    "reshape(x, shape = [0, -1, 3])",
    "reshape(x, shape = [2, 14], axis_start = 1, axis_count = 2)",
    "squeeze(unsqueeze(m, axes = [3, 0]), axes = [0])",
    "transpose(x, axes = [2, 0, 1])",
    "concat([m, n, m], axis = 1)",
    "stack([m, n], axis = 1)",
    "[y, z] = split(x, axis = 3, ratios = [1, 2]);",
    "[y, z] = unstack(x, axis = 0);",
    "slice(x, axes = [2, 3], begin = [1, -4], end = [0, -1])",
    "slice(x, axes = [2, 3], begin = [1, 5], end = [7, 1], stride = [2, -2])",
    "tile(m, repeats = [2, 3])",
    "tile(bias4, repeats = [3, 1]) + row",
    *(
        f"pad(m, padding = [(1, 2), (2, 0)], border = '{border}', value = 3.0)"
        for border in ("constant", "replicate", "reflect", "reflect-even")
    ),
    "matmul(m, n, transposeA = true)",
    "matmul(matrix, m, transposeB = true)",
    "linear(m, matrix, bias4)",
    "conv(x, dense, bias4)",
    "conv(x, wide, 0.5, stride = [2, 3], dilation = [1, 2])",
    "conv(x, grouped, bias6, padding = [(2, 0), (0, 1)], groups = 2)",
    "conv(x, planes, groups = 0, stride = [2, 2])",
    "deconv(x, dense, bias4, stride = [2, 2])",
    "deconv(x, spread, bias6, stride = [2, 1], padding = [(1, 0), (1, 1)], groups = 2)",
    "deconv(x, spread, stride = [2, 2], output_shape = [2, 3, 13, 11])",
    "deconv(x, spread, stride = [2, 2], padding = [(1, 1), (1, 1)], output_shape = [2, 3, 14, 11])",
    "separable_conv(x, planes, points, bias4, stride = [2, 1])",
    "separable_deconv(x, planes, points, bias4, stride = [2, 1])",
    *(
        f"{op}(x, size = {size}, stride = {stride}, border = '{border}')"
        for op in ("max_pool", "avg_pool", "box")
        for border in ("constant", "ignore")
        for size, stride in [([1, 1, 3, 2], [1, 1, 2, 1]), ([2, 3, 1, 3], [1, 2, 1, 1])]
    ),
    "rms_pool(x, size = [1, 2, 2, 1])",
    "debox(x, size = [1, 1, 3, 2], stride = [1, 1, 2, 2])",
    *(f"{op}sample(x, factor = [2, 3])" for op in ("nearest_down", "area_down", "nearest_up")),
    "multilinear_upsample(x, factor = [2, 2])",
    "multilinear_upsample(x, factor = [2, 2], method = 'asymmetric')",
    "min_max_linear_quantize(m, -1.0, 1.5, bits = 4, signed = true, symmetric = true)",
    "linear_quantize(m, -1.0, 1.5, bits = 3)",
    "logarithmic_quantize(m, 3.0, bits = 2)",
]

GRU = "tract_core_gru_seq(x = tokens, w = gru_w, r = gru_r, initial_h = h, hidden = 4, {})"
SDPA = "tract_transformers_sdpa(q, k, v, datum_type = 'f32', acc_datum_type = 'f32', {})"
TRACT = [
    *each("tract_core_{}(halves)", "erf round_even hard_swish silu"),
    "square(m) + recip(positive) + tract_core_pow_const(positive, exponent = 1.5)",
    "y = tract_core_is_nan(log(m)); z = tract_core_is_inf(1.0 / floor(m), true, false);",
    "tract_core_xor(m > 0.0, n > 0.0)",
    "tract_core_bitxor(tract_core_bitor(picks, tract_core_bitnot(picks)), picks)",
    "y = tract_core_gelu_approx(m, fast_impl = false); z = tract_core_gelu_approx(m, true);",
    "tract_core_clamped_swiglu(m, n, alpha = 1.7, limit = 0.8)",
    "tract_core_cast(halves, to = 'i32')",
    "narrow * 0.5 + 1.0",
    "select(row > 0.0, m, 2.0)",
    "picks * 2.0",
    "m * ([[2.0], [3.0], [4.0]] + [[1.0]])",
    "tract_core_cast(tract_core_shape_of(x)[2] * 2 + 1, to = 'f32') + m",
    "reshape(x, shape = [tract_core_shape_of(x)[1], -1])",
    "unsqueeze(m, axes = [0, 0])",
    "slice(m, axes = [1], begin = [0], end = [0])",
    "slice(m, axes = [1], begin = [1], end = [5], stride = [-2])",
    "tract_core_downsample(x, axis = 2, stride = 3, modulo = 1)",
    "tract_core_broadcast(mask, shape = [2, 4, 3, 5])",
    "tract_core_gather(m, picks, axis = 1)",
    "tract_core_gather_elements(m, picks, axis = 1)",
    "tract_core_gather_nd(m, picks, batch_dims = 0)",
    "tract_core_scatter_elements(m, picks, [[1.0, 2.0], [3.0, 4.0]], axis = 1, reduction = 'add')",
    "tract_core_scatter_nd(m, picks, [7.0, 8.0])",
    "tract_core_cast(tract_core_range(7, 1, -2), to = 'f32') + bias6 * 0.0 + sum_reduce(m, [0, 1])",
    "tract_core_one_hot(picks, axis = 1, dim = 4, value_off = -1.0)",
    "y = tract_core_trilu(m, 1, upper = true); z = tract_core_trilu(m, -1, upper = false);",
    "y, z = tract_core_topk(m, 2, axis = 1, largest = true);",
    "tract_core_product_reduce(m, axes = [1])",
    "tract_core_argmax_reduce_last(floor(m), axes = [1])",
    "tract_core_log_softmax(x, axes = [1])",
    "softmax(x, axes = [2, 3])",
    "tract_core_cumsum(m, axis = 1, exclusive = true, reverse = true)",
    "tract_core_rms_norm(x, axis = 3, eps = 0.01)",
    "tract_core_scaled_rms_norm(x, taps, axis = 3)",
    "matmul(left, x)",
    "tract_core_einsum([left, x], expr = 'abmk,abkn->nabcm', acc = 'f32')",
    "tract_core_einsum([m, matrix], expr = 'mk,nk->mn', acc = 'f32')",
    "deconv(x, wide, stride = [2, 1], padding = [(1, 0), (0, 1)], output_shape = [15, 6])",
    "deconv(x, dense, stride = [1, 2], padding = [(0, 0), (0, 0)])",
    "deconv(x, grouped, bias6, padding = [(1, 1), (1, 1)], groups = 2)",
    "max_pool(x - 9.0, size = [1, 1, 3, 3], padding = [(0, 0), (0, 0), (1, 1), (1, 1)])",
    "y, z = max_pool_with_index(x, size = [1, 1, 2, 2], stride = [1, 1, 2, 2], "
    "padding = [(0, 0), (0, 0), (0, 0), (0, 0)]);",
    "multilinear_upsample(x, factor = [2, 3], method = 'aligned')",
    "tract_core_resize(x, sizes = [2, 4, 10, 4], interpolator = 'linear')",
    "tract_core_resize(x, scales = [1.0, 1.0, 2.0, 1.5], coord_transformer = 'asymmetric')",
    "tract_onnx_resize(x, [1.0, 1.0, 2.0, 2.0], interpolator = 'cubic', cubic_coeff_a = -0.5)",
    "tract_core_grid_sample(x, reshape(wave, [2, 4, 5, 2]), padding_mode = 'border')",
    "tract_core_grid_sample(x, reshape(wave, [2, 4, 5, 2]), 'bicubic', align_corners = true)",
    "tract_onnx_non_zero(m > 0.0, count_symbol = 'N')",
    "tract_extra_exp_mean_norm(wave, [[1.0, 2.0], [3.0, 4.0]], 1, 0.9, scaling_factor = 4.0)",
    "tract_extra_exp_unit_norm(wave, [[1.0, 2.0], [3.0, 4.0]], axis = 1, alpha = 0.9)",
    "tract_extra_exp_unit_norm(wave, [1.0, 2.0], axis = 1, alpha = 0.9, complex = true)",
    "matmul(reshape(x, [2, 4, 42]), unsqueeze(matrix, [0]), transposeA = true)",
    "tract_onnx_lrn(x, size = 3, alpha = 0.5)",
    "y = tract_core_fft(wave, 1, inverse = false); z = tract_core_fft(wave, 1, inverse = true);",
    "tract_core_stft(wave, axis = 1, frame = 8, stride = 3, window = taps)",
    "y, z = " + GRU.format("chunk = 1, b = gru_b, has_bias = 1") + ";",
    "y, z = " + GRU.format("chunk = -1") + ";",
    "state = squeeze(h, [1]); y = tract_core_gru_epilogue(reshape(tile(h, [1, 3, 1]), [2, 12]), "
    "matmul(state, gru_r, transposeB = true) + slice(gru_b, [1], [0], [12]), state, 4);",
    "flat = matmul(reshape(points, [1, 4, 4]), reshape(slice(x, [0], [0], [1]), [1, 4, 42])); "
    "y = select(flat > bias4, tanh(flat), flat * bias4 + [[[0.5]]]);",
    "tract_core_gru_epilogue(reshape(x, [-1, 12]), reshape(x * x, [-1, 12]), "
    "slice(reshape(x, [-1, 12]), [1], [0], [4]), hidden = 4)",
    "y, z = tract_core_lstm_epilogue(reshape(q, [-1, 16]), "
    "reshape(tile(h, [1, 6, 1]), [-1, 4]), 4);",
    "tract_transformers_apply_rope(k, cos(v), sin(v))",
    "tract_transformers_scaled_masked_softmax(m, n, scale = 0.3)",
    SDPA.format("is_causal = false, mask = mask, scale = 0.5"),
    SDPA.format("is_causal = true"),
    "y, z = tract_transformers_causal_conv1d_update(tokens, reshape(matrix, [5, 4]), "
    "slice(reshape(k, [2, 5, 16]), [2], [0], [4]));",
    "heads = transpose(k, [0, 2, 1, 3]); values = concat([heads, sin(heads)], 2); "
    "gates = squeeze(mean_reduce(values, [3]), [3]); "
    "y, z = tract_transformers_gdn_recurrent(cos(heads), heads, values, 0.0 - abs(gates), "
    "sigmoid(gates), reshape(tile(slice(q, [2], [0], [2]), [1, 1, 4, 1]), [2, 4, 8, 8]));",
]


def case_files(case, tract):
    body = case if case.endswith(";") else f"y = {case};"
    words = set(re.findall(r"(?<![\w'])\w+\b(?! = |')", body))
    inputs = {name: array for name, array in INPUTS.items() if name in words}
    weights = {name: array for name, array in WEIGHTS.items() if name in words}
    outputs = "y, z" if re.search(r"\bz\b", body) else "y"
    return model_files(body, inputs, weights, outputs, tract=tract), inputs


def run(case, device, tract=False):
    files, inputs = case_files(case, tract)
    return runnel.Session(archive(files), device).run(inputs)


@pytest.mark.parametrize("case", STANDARD)
def test_standard_operation(case, chosen_device, tmp_path):
    files, inputs = case_files(case, tract=False)
    assert_same(run(case, chosen_device), run_in_khronos(write_folder(tmp_path, files), inputs))


@pytest.mark.parametrize("case", TRACT)
def test_tract_operation(case, chosen_device, tmp_path):
    files, inputs = case_files(case, tract=True)
    theirs = run_in_tract(write_folder(tmp_path, files), inputs)
    assert_same(run(case, chosen_device, tract=True), theirs, 1e-3 if "narrow" in case else 2e-5)


def test_a_pools_indices_count_through_the_window(chosen_device):
    window = (
        "size = [1, 1, 2, 3], stride = [1, 1, 2, 3], padding = [(0, 0), (0, 0), (0, -1), (0, 0)]"
    )
    x = INPUTS["x"][:, :, :6]
    windows = x.reshape(2, 4, 3, 2, 2, 3).transpose(0, 1, 2, 4, 3, 5).reshape(2, 4, 3, 2, 6)
    found = run(f"z = argmax_pool(x, {window}); y = sample(x, z, {window});", chosen_device)
    assert_same(found, [windows.max(-1), windows.argmax(-1)])

    back = f"top, at = max_pool_with_index(x, {window}); y = desample(top, at, {window});"
    kept = np.where(x == windows.max(-1).repeat(2, 2).repeat(3, 3), x, 0)
    assert_same(run(back, chosen_device), [np.pad(kept, [(0, 0), (0, 0), (0, 1), (0, 0)])])


def test_a_normalised_debox_spreads_each_element(chosen_device):
    case = "debox(m, size = [2, 3], stride = [2, 3], normalize = true)"
    assert_same(run(case, chosen_device), [INPUTS["m"].repeat(2, 0).repeat(3, 1) / 6])


def test_an_index_over_several_axes_is_row_major(chosen_device):
    want = INPUTS["x"].transpose(0, 2, 1, 3).reshape(2, 7, 24).argmax(-1).reshape(2, 1, 7, 1)
    assert_same(run("argmax_reduce(x, axes = [1, 3])", chosen_device), [want])


@pytest.mark.parametrize("border", ["replicate", "reflect"])
def test_a_convs_border_is_a_pad(border, chosen_device):
    padded = f"pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], border = '{border}')"
    want = run(f"conv({padded}, planes, padding = [(0, 0), (0, 0)], groups = 0)", "reference")
    assert_same(
        run(f"conv(x, planes, border = '{border}', groups = 0)", chosen_device), [want["y"]]
    )


def test_a_quantised_conv_is_within_a_step_of_tracts(chosen_device, tmp_path):
    case = """tract_core_qconv(codes, code_taps, tract_core_cast([100, -900], to = 'i32'),
        dilation = [1, 1], stride = [1, 1], padding = [(1, 1), (0, 0)], border = 'constant',
        groups = 1, a0 = 120, a_scale = 0.01, b0 = 131, b_scale = 0.1, c0 = 125, c_scale = 0.9,
        output_dt = 'u8')"""
    files, inputs = case_files(case, tract=True)
    [want] = run_in_tract(write_folder(tmp_path, files), inputs)
    got = run(case, chosen_device, tract=True)["y"]
    assert got.dtype == np.uint8 and want.std() > 20
    assert np.abs(got.astype(int) - want).max() <= 1


# ---- Scans ----

PRODUCT = "matmul({}, R{}, transposeB = true)".format
SUM = "a{0} + matmul(h, R{0}, transposeB = true)".format
CELLS = {
    "tanh": f"next = tanh({SUM(0)});",
    "relu": f"next = relu({SUM(0)} + bias) ;",
    "gru": f"""z = sigmoid({SUM(0)}); r = sigmoid({SUM(1)});
        next = (1.0 - z) * tanh(a2 + r * ({PRODUCT("h", 2)} + bias)) + z * h;""",
    "gru_reset_first": f"""z = sigmoid({SUM(0)}); r = sigmoid({SUM(1)} + bias);
        n = tanh({PRODUCT("r * h", 2)} + a2); next = z * (h - n) + n;""",
    "lstm": f"""cell = sigmoid({SUM(1)}) * c + tanh({SUM(2)}) * sigmoid(a0 + matmul(h, R0));
        next = sigmoid({SUM(3)}) * tanh(cell);""",
}
NEAR_MISSES = {
    "sum": "next = h + a0;",
    "scaled": f"next = tanh({SUM(0)} * 0.5);",
    "state_added": f"next = tanh({SUM(0)} + h);",
    "two_products": f"next = tanh({SUM(0)} + {PRODUCT('h', 1)});",
    "other_gate": f"""z = sigmoid({SUM(0)}); r = sigmoid({SUM(1)});
        next = (1.0 - r) * tanh(a2 + r * {PRODUCT("h", 2)}) + z * h;""",
    "reset_input": f"""z = sigmoid({SUM(0)}); r = sigmoid({SUM(1)});
        next = (1.0 - z) * tanh(r * ({SUM(2)})) + z * h;""",
    "peephole": f"""cell = sigmoid({SUM(1)} + c) * c + tanh({SUM(2)}) * sigmoid({SUM(0)});
        next = sigmoid({SUM(3)}) * tanh(cell);""",
}


def scan_model(step, length, direction):
    has_cell = "cell" in step
    inputs = {f"x{i}": random(length, 3, 4, seed=i) for i in range(4)} | {"h0": random(1, 3, 4)}
    weights = {f"W{i}": random(1, 4, 4, seed=i) / 3 for i in range(4)} | {"b": random(1, 1, 4)}
    names = ["h", *["c"] * has_cell, *(f"{kind}{i}" for kind in "aR" for i in range(4)), "bias"]
    fragment = f"""fragment step({", ".join(f"{name}: tensor<scalar>" for name in names)})
        -> (next: tensor<scalar>{", cell: tensor<scalar>" * has_cell}) {{ {step} }}"""
    body = f"""(y, z) = tract_core_scan(body = 'step',
        scan = [{", ".join(f"('a{i}', x{i}, 0, {direction})" for i in range(4))}],
        full = [{", ".join(f"('R{i}', W{i})" for i in range(4))}, ('bias', b)],
        state = [('h', h0, 'next'){", ('c', h0 * 2.0, 'cell')" * has_cell}],
        output = [('next', 'full', 0, {direction}),
            ('{"cell" if has_cell else "next"}', 'last', 0, 1)]
    );"""
    return model_files(body, inputs, weights, "y, z", fragment, tract=True), inputs


@pytest.mark.parametrize(("length", "direction"), [(3, 1), (20, -1)])
@pytest.mark.parametrize("name", [*CELLS, *NEAR_MISSES])
def test_scan(name, length, direction, chosen_device, tmp_path):
    files, inputs = scan_model((CELLS | NEAR_MISSES)[name], length, direction)
    session = runnel.Session(archive(files), chosen_device)
    assert_same(session.run(inputs), run_in_tract(write_folder(tmp_path, files), inputs), 5e-5)
    assert any(step["op"] == "recurrent" for step in session.plan()["steps"]) == (name in CELLS)


@pytest.mark.parametrize("step", [1, 2, -2])
def test_a_scan_takes_chunks_along_any_axis(step, chosen_device):
    fragment = """fragment body(part: tensor<scalar>, total: tensor<scalar>)
        -> (sum: tensor<scalar>, twice: tensor<scalar>)
        { sum = total + part; twice = part * 2.0; }"""
    body = f"""(y, z) = tract_core_scan(body = 'body', scan = [('part', x, 1, {step})], full = [],
        state = [('total', slice(x, [1], [0], [{abs(step)}]), 'sum')],
        output = [('sum', 'full', 1, {step}), ('twice', 'last', 1, {step})]);"""
    inputs = {"x": random(2, 6, 3)}
    files = model_files(body, inputs, None, "y, z", fragment, tract=True)
    order = np.s_[:, :: np.sign(step)]
    chunks = inputs["x"].reshape(2, -1, abs(step), 3)
    sums = (chunks[order].cumsum(1) + chunks[:, :1])[order].reshape(2, 6, 3)
    ours = runnel.Session(archive(files), chosen_device).run(inputs)
    assert_same(ours, [sums, chunks[order][:, -1] * 2])
