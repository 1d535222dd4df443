"""What a session costs apart from its runs: opening it, new input shapes, and memory.

Usage: python -m benchmarks.sessions [opening] [shapes] [memory] [drift]

Each figure comes from a fresh process. Opening is timed after the imports, up to the end of the
first run, so that nothing put off until then is left out. Linux only.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np

MODELS = Path(os.environ.get("REWRITE_MODELS", "~/.cache/rewrite-models")).expanduser()
DRIFT_RUNS = 10_000


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def opener(runtime):
    """Imports one runtime and no other, so that its memory is its own."""
    if runtime == "rewrite":
        from rewrite import Session

        return lambda path: (lambda s: lambda feeds: s.run(None, feeds))(Session(path))
    if runtime == "onnxruntime":
        import onnxruntime  # noqa: TID251

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession
        return lambda path: (lambda s: lambda feeds: s.run(None, feeds))(session(path, options))
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    return lambda path: openvino.Core().compile_model(path, "CPU", settings)


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def measure(job, runtime, name):
    """Runs in the fresh process."""
    feeds = dict(np.load(MODELS / f"{name.partition('.')[0]}.npz"))
    open_session = opener(runtime)
    began = time.perf_counter()
    run = open_session(MODELS / f"{name}.onnx")
    run(feeds)
    found = {"open": time.perf_counter() - began}
    run(feeds)
    found |= {"before": megabytes("VmRSS")}
    if job == "shapes":
        found["extra"] = []
        for length in (37, 64, 5, 100, 1, 127, 16, 77, 200, 23):
            other = {key: np.resize(array, (1, length)) for key, array in feeds.items()}
            found["extra"].append(timed(run, other) - min(timed(run, other) for _ in range(3)))
    if job == "drift":
        for _ in range(DRIFT_RUNS):
            run(feeds)
    return found | {"after": megabytes("VmRSS"), "peak": megabytes("VmHWM")}


def fresh(job, runtime, name, cache):
    command = [sys.executable, __file__, "--child", job, runtime, name]
    output = subprocess.check_output(command, env=os.environ | {"REWRITE_CACHE": cache})
    return json.loads(output)


def table(*header):
    print("\n|", " | ".join(header), "|\n|" + "---|" * len(header))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def opening(cache):
    table("model", "OpenVINO, ms", "warm cache, ms", "ratio", "cold cache, ms", "ratio")
    for name in ("resnet50.int8", "resnet50"):
        with tempfile.TemporaryDirectory() as empty:
            cold = fresh("open", "rewrite", name, empty)["open"]
            pairs = [
                [fresh("open", runtime, name, empty)["open"] for runtime in ("openvino", "rewrite")]
                for _ in range(3)
            ]
        peer, warm = map(statistics.median, zip(*pairs, strict=True))
        cells = [(f"{ours * 1e3:.0f}", f"{ours / peer:.2f}") for ours in (warm, cold)]
        row(name, f"{peer * 1e3:.0f}", *cells[0], *cells[1])


def shapes(cache):
    table("model", "a new length: median, ms more", "worst, ms more", "MB more after ten")
    for name in ("minilm.int8", "minilm"):
        with tempfile.TemporaryDirectory() as empty:
            found = fresh("shapes", "rewrite", name, empty)
        extra = [seconds * 1e3 for seconds in found["extra"]]
        grown = found["after"] - found["before"]
        row(name, f"{statistics.median(extra):.0f}", f"{max(extra):.0f}", f"{grown:.0f}")


def memory(cache):
    table("model", "ONNX Runtime peak, MB", "peak, cold cache", "peak, warm cache", "once open")
    for name in ("mobilenetv2.int8", "resnet50.int8", "resnet50", "minilm.int8", "minilm", "vit"):
        found = [fresh("open", who, name, cache) for who in ("onnxruntime", "rewrite", "rewrite")]
        row(name, *(f"{each['peak']:.0f}" for each in found), f"{found[-1]['after']:.0f}")


def drift(cache):
    table("model", "MB after 2 runs", f"MB after {DRIFT_RUNS:,} more")
    found = fresh("drift", "rewrite", "mobilenetv2.int8", cache)
    row("mobilenetv2.int8", f"{found['before']:.1f}", f"{found['after']:.1f}")


def main():
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(*sys.argv[2:])))
        return
    from rewrite.backend.target import cpu_name

    print(cpu_name())
    parts = {part.__name__: part for part in (opening, shapes, memory, drift)}
    with tempfile.TemporaryDirectory() as cache:
        for name in sys.argv[1:] or parts:
            parts[name](cache)


if __name__ == "__main__":
    main()
