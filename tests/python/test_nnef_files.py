"""NNEF's containers, language, tensor files and graph.quant, sound and damaged."""

import gzip
import tarfile

import numpy as np
import pytest
from nnef_models import (
    TRACT_VENDOR,
    archive,
    assert_same,
    model_files,
    random,
    raw_tensor_file,
    run_in_tract,
    tensor_file,
    write_folder,
)

import runnel

X = {"x": np.float32([1, -2, 3])}
W = np.float32([10, 20, 30])
SUM = model_files("y = x + w;", X, {"w": W})


def run(model, feeds=X, **options):
    return runnel.Session(model, "cpu", **options).run(feeds)


def text_of(body, fragments=""):
    return model_files(body, X, fragments=fragments)["graph.nnef"]


def with_label(label):
    return SUM["graph.nnef"].replace(b"'w'", repr(label).encode())


# ---- Containers ----


def test_a_folder_or_its_graph_file(tmp_path):
    write_folder(tmp_path, SUM)
    for path in (tmp_path, tmp_path / "graph.nnef"):
        assert runnel.Model(path).format == "nnef"
        assert run(path)["y"].tolist() == [11, 18, 33]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("root", ["", "./", "model.nnef/"])
@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_by_any_name_or_in_memory(mode, root, dialect, tmp_path):
    label = "layer/" * 20 + "w"
    files = {f"{label}.dat": SUM["w.dat"], "graph.nnef": with_label(f"/{label}")}
    files["inner/graph.nnef"] = b"another model"
    data = archive({root + name: content for name, content in files.items()}, mode, format=dialect)
    (tmp_path / "model.bin").write_bytes(data)
    for source in (data, tmp_path / "model.bin"):
        assert run(source)["y"].tolist() == [11, 18, 33]


def test_an_archive_in_several_gzip_members():
    data = archive(SUM)
    assert run(gzip.compress(data[:700]) + gzip.compress(data[700:]))["y"].tolist() == [11, 18, 33]


def test_no_label_leaves_the_folder(tmp_path):
    (tmp_path / "w.dat").write_bytes(SUM["w.dat"])
    for label, message in [
        ("../w", "outside the model's folder"),
        (f"{tmp_path}/w", "cannot open"),
    ]:
        with pytest.raises(runnel.Error, match=message):
            runnel.Model(write_folder(tmp_path / "model", {"graph.nnef": with_label(label)}))


def test_an_archive_may_not_unpack_to_too_much():
    member = tarfile.TarInfo("w.dat")
    member.size = 1 << 30
    with pytest.raises(runnel.Error, match=r"unpacks to more than .* unpacked=N"):
        runnel.Model(gzip.compress(member.tobuf() + bytes(1000)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (archive({"w.dat": SUM["w.dat"]}), "has no graph.nnef"),
        (archive({"graph.nnef": SUM["graph.nnef"]}), "has no file 'w.dat'"),
        (SUM["graph.nnef"], "must be loaded from a path"),
        (archive(SUM)[:1600], "truncated"),
        (archive(SUM, "w:gz")[:-12], "truncated"),
        (archive(SUM, "w:gz")[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"something else" * 100), "no tar archive"),
        (archive(SUM | {"w.dat": SUM["w.dat"][:-1]}), r"w.dat: the shape \[3\] needs 12 bytes"),
        (
            archive(SUM | {"w.dat": tensor_file(W[:2])}),
            r"declared as \[3\], but its file has \[2\]",
        ),
        (archive(SUM | {"w.dat": bytes(200)}), "no NNEF tensor file"),
        (archive(SUM | {"w.dat": raw_tensor_file([3], 8, 77, bytes(3))}), "type 0x4d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_container_is_named(data, message):
    with pytest.raises(runnel.Error, match=message):
        runnel.Model(data)


def test_damage_anywhere_gives_an_error_or_a_result():
    fragments = """fragment f<? = scalar>(a: tensor<?>, n: integer[] = [1, 2]) -> (b: tensor<?>)
        { b = add_n([for i in n if i > 0 yield a * scalar(i)]) if length_of(n[1:]) > 0 else a; }"""
    body = """c = conv(reshape(f(x), [1, 1, -1]), w, padding = [(1, 1)], stride = [2], groups = 1);
        [p, q] = split(max_pool(c, [1, 1, 2]), 1, [1, 1]);
        y = slice(p, [2], [0], [2])[0] + 2 ^ 3;"""
    files = model_files(body, X, {"w": random(2, 1, 3)}, fragments=fragments)
    run(archive(files))
    generator = np.random.default_rng(0)
    refused = 0
    for trial in range(1500):
        name = "w.dat" if trial % 5 == 0 else "graph.nnef"
        content = bytearray(files[name])
        content[generator.integers(len(content))] = generator.choice(list(b"0123789-,[]()x.'\xff"))
        try:
            run(archive(files | {name: bytes(content)}))
        except runnel.Error:
            refused += 1
    assert 500 < refused < 1500


# ---- The language ----


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "bom"])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"], ids=["lf", "crlf", "cr"])
def test_text_as_editors_save_it(start, ending):
    def saved(body):
        return start + ("# un modèle\n".encode() + text_of(body)).replace(b"\n", ending)

    assert run(saved("y = x # the input\n + 1.0;"))["y"].tolist() == [2, -1, 4]
    with pytest.raises(runnel.Error, match="line 8, column 5"):
        run(saved("y = z;"))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - 8 / 3", 5),
        ("-2 ^ 2 + 2 ^ 3 ^ 2", 60),
        ("1.5e1 - 2. + 1E-1", 13.1),
        ("1 if 2 > 3 else 2 if !(1 == 1) || 'a' != 'b' else 3", 2),
        ("length_of([1, 2] * 3 + [4]) + length_of('ab' + 'c' * 2)", 11),
        ("[5, 6, 7, 8][1:3][1] + [5, 6][:1][0] + (1, 2.5)[1]", 14.5),
        ("[for i in range_of([0] * 5), j in [9, 8, 7, 6, 5] if i > 2 yield i * j][1]", 20),
        ("integer(2 in [1, 2]) + integer([1, 2] == [1, 3]) + integer(2.7) + integer('40')", 43),
        ("length_of(string(120) + string(true)) + scalar(logical(''))", 7),
        ("factorial(5)", 120),
        ("swapped(1, b = 4)[0] + swapped(1)[0]", 6),
        ("shape_of(x)[0] * 2", 6),
    ],
)
def test_expression(expression, value):
    fragments = """# a comment; with marks }
        fragment factorial(n: integer) -> (r: integer) { r = 1 if n < 2 else n * factorial(n - 1); }
        fragment swapped<? = scalar>(a: tensor<?>, b: tensor<>= 2) -> (c: (integer, ?)[], d: ?)
            { (c, [d]) = b, [a]; }"""
    y = run(text_of(f"y = x * 0.0 + scalar({expression});", fragments))["y"]
    assert y.tolist() == [np.float32(value)] * 3


def test_a_files_fragment_replaces_a_builtin_only_in_the_file():
    fragments = "fragment max(x: tensor<scalar>, y: scalar) -> (z: tensor<scalar>) { z = x + y; }"
    assert run(text_of("y = max(relu(x), 1.0);", fragments))["y"].tolist() == [2, 1, 4]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = relu(x)\nz = y;", "line 8, column 1: expected ';', found 'z'"),
        ("y = relu(x,, 1);", "line 7, column 12: expected an expression, found ','"),
        ("y = [1 2];", "line 7, column 8: expected ',' or ']'"),
        ("y = x $ 1;", "line 7, column 7: expected ';', found '\\$'"),
        ("\n  y = 'abc;", "line 8, column 7: a string has no end"),
        ("y = 1.2.3;", "line 7, column 5: a number is malformed"),
        ("y = x; } }", "line 7, column 10: expected nothing after the graph"),
        ("y = relu(x) + z;", "line 7, column 15: 'z' is not defined"),
        ("y = softmax(x, axis = 1);", "line 7, column 23: softmax has no parameter 'axis'"),
        ("y = concat([x]);", "line 7, column 5: concat needs the argument 'axis'"),
        ("y, z = relu(x);", "line 7, column 1: 2 names are given 1 results"),
        ("y = x + [1][1];", "line 7, column 12: index 1 is outside 1 items"),
        ("y = x + 1 / 0;", "line 7, column 11: cannot divide"),
        ("y = x if x > 0.0 else x;", "condition must be true or false"),
        ("z = x;", "line 4, column 16: the result 'y' is never assigned"),
    ],
)
def test_an_error_has_its_line_and_column(body, message):
    with pytest.raises(runnel.Error, match=message):
        runnel.Model(text_of(body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = " + "(" * 5000 + "x" + ")" * 5000 + ";", "nest more than 128"),
        ("y = " + "-" * 5000 + "x;", "nest more than 128"),
        ("y = x" + " + x" * 5000 + ";", "nest more than 64 levels"),
        ("y = forever(x);", "nest more than 64 levels"),
        ("y = doubling(x, 60);", "unpacks to more than"),
        ("y = add_n([x] * 4000000000);", "expand to too much"),
        ("a = [1];" + "a = [a, a];" * 99 + "y = reshape(x, a);", "nest more than 16"),
        ("a = [1];" + "a = [a] * 99;" * 9 + "y = reshape(x, a);", "unpacks to more than"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(body, message):
    fragments = """fragment forever(a: tensor<scalar>) -> (b: tensor<scalar>) { b = forever(a); }
        fragment doubling(a: tensor<scalar>, n: integer) -> (b: tensor<scalar>)
            { b = a if n == 0 else doubling(doubling(a, n - 1), n - 1); }"""
    with pytest.raises(runnel.Error, match=message):
        runnel.Model(text_of(body, fragments))


def test_all_unknown_operations_are_named_but_only_if_needed():
    model = text_of("a = relu(x); b, c = first(a, k = [1]); y = second(c); unused = third(x);")
    with pytest.raises(runnel.Error, match=r"first \(unknown operator\), second \([^,]*$"):
        run(model)
    assert run(model, outputs=["a"])["a"].tolist() == [1, 0, 3]


def test_any_named_tensor_can_be_an_input():
    model = text_of("a = exp(x); b = a; y = b * 2.0;")
    assert run(model, {"b": W}, inputs=["b"])["y"].tolist() == [20, 40, 60]


SYMBOLIC = b"""version 1.0;
extension tract_symbol S; extension tract_symbol P; extension tract_assert tg: S==1;
fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])
    { properties = [("author", "it's \\"me\\""), ("count", tract_core_cast(7, to = "i64"))]; }
graph g(i"a/b", past) -> (y) {
    past = tract_core_external(shape = [2 * P + 1], datum_type = 'f16');
    i"a/b" = tract_core_external(shape = [S, 2], datum_type = 'F32');
    y = tract_core_cast(tract_core_range(P, P + S, 1), to = 'f32') + i"a/b";
}"""


def test_symbols_take_their_values_from_the_inputs():
    session = runnel.Session(SYMBOLIC, "cpu")
    first, second = session.model.inputs
    assert (first.name, first.shape, first.labels) == ("a/b", (-1, 2), ("S", None))
    assert (second.type, second.shape) == ("float16", (-1,))
    assert session.model.metadata == {"author": 'it\'s "me"'}
    for s, p in [(3, 0), (1, 4)]:
        feeds = {"a/b": np.zeros((s, 2), np.float32), "past": np.zeros(2 * p + 1, np.float16)}
        assert session.run(feeds)["y"].tolist() == [[p + i] * 2 for i in range(s)]


def test_a_fixed_shape_can_be_freed():
    y = run(text_of("y = relu(x);"), {"x": np.float32([-1, 5])}, shapes={"x": [-1]})["y"]
    assert y.tolist() == [0, 5]


@pytest.mark.parametrize(
    ("body", "runs"),
    [
        ("y = w + x; u = update(w, y);", [[11, 18, 33], [12, 16, 36]]),
        (
            "y = tract_transformers_dyn_kv_cache(x, 'k', 0, 'f32', [], []);",
            [[1, -2, 3], [1, -2, 3] * 2],
        ),
    ],
)
def test_state_lasts_until_a_reset(body, runs):
    session = runnel.Session(archive(model_files(body, X, {"w": W})), "cpu")
    for _ in range(2):
        assert [session.run(X)["y"].tolist() for _ in runs] == runs
        session.reset()


# ---- Tensor files ----


@pytest.mark.parametrize(
    ("bits", "code", "data", "values"),
    [
        (16, 0, np.float16([1, -2, 0.5]).tobytes(), [1, -2, 0.5]),
        (64, 0, np.float64([1, -2, 0.5]).tobytes(), [1, -2, 0.5]),
        (16, 4, np.int16([1, -2, 300]).tobytes(), [1, -2, 300]),
        (8, 2, bytes([1, 2, 200]), [1, 2, 200]),
        (4, 3, bytes([0x7F, 0x80]), [7, -1, -8]),
        (1, 5, bytes([0b10100000]), [1, 0, 1]),
        (8, 5, bytes([0, 9, 1]), [0, 1, 1]),
    ],
)
def test_element_types(bits, code, data, values):
    files = model_files("y = cast<scalar>(w) + x * 0.0;", X, {"w": W})
    files["w.dat"] = raw_tensor_file([3], bits, code, data)
    assert run(archive(files))["y"].tolist() == values


@pytest.mark.parametrize("code", [0x3040, 0x2040])
@pytest.mark.parametrize(
    "body",
    [
        "y = tract_core_einsum([x, w], expr = 'bij,kj->bik', acc = 'f32');",
        "y = matmul(x, unsqueeze(w, [0]), transposeB = true);",
        "y = x + unsqueeze(tract_core_gather(w, [5, 0, 5], axis = 0, datum_type = 'f32'), [0]);",
    ],
)
def test_q4_0_weights_match_tract_and_stay_packed(code, body, tmp_path):
    rows, width = 256, 128
    generator = np.random.default_rng(0)
    scales = generator.uniform(0.01, 0.1, (rows * width // 32, 1)).astype(np.float16)
    blocks = np.hstack([scales.view(np.uint8), generator.integers(0, 256, (len(scales), 16), "u1")])
    inputs = {"x": random(1, 3, width)}
    files = model_files(body, inputs, {"w": np.empty((rows, width), np.float32)}, tract=True)
    files["w.dat"] = raw_tensor_file(
        [rows, width], 2**32 - 1, TRACT_VENDOR | code, blocks.tobytes()
    )
    session = runnel.Session(archive(files), "cpu")
    assert_same(session.run(inputs), run_in_tract(write_folder(tmp_path, files), inputs), 1e-3)
    assert session.plan()["weight_bytes"] < rows * width


# ---- graph.quant ----


def entry(name, zero_point, scale, bits=8, signed=True):
    return f""""{name}": zero_point_linear_quantize(zero_point = {zero_point}, scale = {scale},
        bits = {bits}, signed = {str(signed).lower()}, symmetric = false);\n"""


@pytest.mark.parametrize("activation", ["relu(c)", "clamp(c, 0.0, 1000.0)"])
def test_a_quantised_conv_takes_and_gives_integers(activation):
    generator = np.random.default_rng(0)
    x = generator.integers(-128, 128, (1, 8, 5, 5), np.int8)
    w, b = generator.integers(-127, 128, (3, 8, 1, 1), np.int8), np.int32([[500, -4000, 0]])
    scales = np.array([0.01, 0.02, 0.005])
    body = f"c = conv(x, w, b); y = {activation};"
    files = model_files(body, {"x": x.astype(np.float32)}, {"w": w, "b": b})
    quant = entry("x", 3, 0.5) + entry("w", 0, scales.tolist())
    quant += entry("c", -100, 2.0) + entry("y", -100, 2.0)
    files["graph.quant"] = (quant + entry("b", 0, (scales / 2).tolist(), bits=32)).encode()

    session = runnel.Session(archive(files), "cpu")
    assert session.model.inputs[0].quantization.scales == (0.5,)
    assert session.model.outputs[0].quantization.zero_points == (-100,)
    y = session.run({"x": x})["y"]
    sums = np.einsum("nchw,mc->nhwm", x.astype(int) - 3, w[:, :, 0, 0].astype(int)) + b
    want = np.clip(np.round(sums * scales / 4) - 100, -100, 127).transpose(0, 3, 1, 2)
    assert y.dtype == np.int8 and np.abs(y - want).max() <= 1
    assert want.std() > 20
    assert [step["op"] for step in session.plan()["steps"] if step["op"] != "copy"] == ["conv"]


def test_the_mean_of_quantised_numbers():
    x = np.random.default_rng(0).integers(-128, 128, (1, 3, 4, 6), np.int8)
    body = "y = avg_pool(x, size = [1, 1, 2, 3], stride = [1, 1, 2, 3]);"
    files = model_files(body, {"x": x.astype(np.float32)})
    ours = run(archive(files | {"graph.quant": entry("x", -7, 0.25).encode()}), {"x": x})
    assert_same(ours, [((x + np.float32(7)) / 4).reshape(1, 3, 2, 2, 2, 3).mean((3, 5))])


def test_scales_run_along_the_last_axis_of_weights_unless_the_first_fits():
    files = model_files("y = x * 0.0 + squeeze(w, [0]);", X, {"w": np.ones((1, 3, 3), np.int8)})
    files["graph.quant"] = entry("w", 0, [1.0, 2.0, 3.0]).encode()
    assert run(archive(files))["y"].tolist() == [[1, 2, 3]] * 3


def test_a_range_rounds_floats_and_decodes_integers():
    files = model_files("y = x * 0.3 + w;", X, {"w": np.uint8([0, 51, 255])})
    files["graph.quant"] = b""""w": linear_quantize(min = -1.0, max = 4.0, bits = 8);
        "y": linear_quantize(min = -2.0, max = 5.0, bits = 3);"""
    assert run(archive(files))["y"].tolist() == [-1, -1, 5]


@pytest.mark.parametrize(
    ("quant", "message"),
    [
        ('"y": linear_quantize(bits = 8)', "graph.quant, line 1, column 31: expected ';'"),
        ('\n"y": mystery(bits = 8);', "graph.quant, line 2, column 6: the quantisation mystery"),
        (entry("y", 0, 1.0, bits=99), "graph.quant, line 1, column 6: it needs from 1 to 32 bits"),
    ],
)
def test_a_bad_entry_has_its_place(quant, message):
    with pytest.raises(runnel.Error, match=message):
        runnel.Model(archive(SUM | {"graph.quant": quant.encode()}))
