"""Writes models as NNEF, with torch-to-nnef or with tract."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def from_torch(
    module: torch.nn.Module,
    example: Sequence[torch.Tensor],
    path: Path,
    outputs: int = 1,
    **options: object,
) -> Path:
    """`path` ends in .nnef.tar or .nnef.tgz. The ports are x0, x1, ... and y0, y1, ..."""
    import torch_to_nnef

    version = torch_to_nnef.TractNNEF.latest_version()
    with tempfile.TemporaryDirectory() as folder:
        # The exporter would download tract's command, only to ask for its version.
        command = Path(folder) / "tract"
        command.write_text(f"#!/bin/sh\necho tract {version.to_str()}\n")
        command.chmod(0o755)
        target = torch_to_nnef.TractNNEF(
            version, check_io=False, specific_tract_binary_path=command, **options
        )
        written = torch_to_nnef.export_model_to_nnef(
            module.eval(),
            tuple(example),
            Path(folder) / "model.nnef",
            target,
            input_names=[f"x{i}" for i in range(len(example))],
            output_names=[f"y{i}" for i in range(outputs)],
            compression_level=int(path.suffix == ".tgz"),
            log_level=logging.ERROR,
        )
        return Path(shutil.move(written, path))


def from_onnx(source: Path, path: Path) -> Path:
    """Writes a tar archive, with the ports' own names."""
    import tract

    writer = tract.nnef().with_tract_transformers().with_onnx().with_extended_identifier_syntax()
    unfinished = path.with_suffix(".partial")
    writer.write_model_to_tar(tract.onnx().load(source).into_model(), unfinished)
    return unfinished.replace(path)
