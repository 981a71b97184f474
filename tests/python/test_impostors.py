"""What people open in place of a model is called by its name, with the way to a real one."""

import io
import zipfile

import pytest

import runnel

SAVED_MODEL = b"\x08\x01\x12\x89\x01\x0a\x07\x22\x05serve"


def zipped(*names):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name in names:
            writer.writestr(name, "{}")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>", "HTML page"),
        (b"\xef\xbb\xbf<html>", "HTML page"),
        (SAVED_MODEL, "SavedModel; freeze it"),
        (b"\x89HDF\r\n\x1a\n", "Keras file; export"),
        (zipped("metadata.json", "config.json"), "Keras file; export"),
        (zipped("resnet/data.pkl"), "PyTorch checkpoint.*torch.onnx.export"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "PyTorch checkpoint"),
        (zipped("model.onnx"), "zip archive; unpack"),
        (b'\x02\0\0\0\0\0\0\0{"a":1}', "safetensors"),
        (b'node {\n  name: "x"', "as_text=False"),
        (b"\x14\0\0\0ORTM", "use the .onnx file"),
        (b"hello", "not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file(content, message):
    with pytest.raises(runnel.Error, match=message):
        runnel.Model(content)


def test_saved_model_folder(tmp_path):
    with pytest.raises(runnel.Error, match="it is a folder"):
        runnel.Model(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(SAVED_MODEL)
    with pytest.raises(runnel.Error, match="SavedModel; freeze it"):
        runnel.Model(tmp_path)
