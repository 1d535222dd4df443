"""`rewrite quantize` on the raw exports, against the int8 files that make_models.py writes.

python -m benchmarks.quantize [NAME ...]
"""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import rewrite
from rewrite.cli.main import main as rewrite_main
from rewrite.engine.ort import plain_session

MODELS = Path(os.environ.get("REWRITE_MODELS", "~/.cache/rewrite-models")).expanduser()


def outputs(path: Path, rows: np.ndarray) -> np.ndarray:
    session = plain_session(str(path))
    return np.concatenate([session.run(None, {"x": row[None]})[0] for row in rows])


def measure(name: str, folder: Path) -> str:
    source, calibration = MODELS / f"{name}.onnx", MODELS / f"{name}.calib.npz"
    ours, theirs = folder / f"{name}.onnx", MODELS / f"{name}.int8.onnx"
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        rewrite_main(["quantize", str(source), "--calibration", str(calibration), "-o", str(ours)])
    rows = np.load(calibration)["x"]
    want = outputs(source, rows)
    gaps = [outputs(path, rows) - want for path in (ours, theirs)]
    errors = [np.linalg.norm(gap) / np.linalg.norm(want) for gap in gaps]
    session = rewrite.Session(ours, placement="qualifying")
    session.run(None, {"x": rows[:1]})
    native = sum(dispatch.device == "native" for dispatch in session.dispatches)
    return (
        f"| {name} | {errors[0]:.4f} | {errors[1]:.4f} | {errors[0] / errors[1]:.2f} "
        f"| {ours.stat().st_size / theirs.stat().st_size:.3f} "
        f"| {native} of {len(session.dispatches)} |"
    )


def main() -> None:
    print("| model | relative L2 error | the sample's | error ratio | size ratio | native |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or ("resnet18", "resnet50", "mobilenetv2"):
            print(measure(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
