"""What a session costs apart from its runs: opening it, and memory.

Usage: python -m benchmarks.sessions [opening] [memory] [drift]

Each figure but those of `drift` comes from a fresh process. Opening is timed after the imports, up
to the end of the first run, so that nothing put off until then is left out. Linux only.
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
SIDES = range(32, 132)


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


def first_input(name):
    feeds = dict(np.load(MODELS / f"{name.partition('.')[0]}.npz"))
    if name.startswith("smollm"):
        tokens, empty = feeds["input_ids"].reshape(1, -1)[:, :1], np.zeros((1, 3, 0, 64), "f")
        feeds = {"input_ids": tokens, "attention_mask": [[1]], "position_ids": [[0]]}
        feeds |= {f"past_key_values.{n}.{of}": empty for n in range(30) for of in ("key", "value")}
    return {key: np.asarray(each) for key, each in feeds.items()}


def measure(runtime, name):
    """Runs in the fresh process."""
    feeds = first_input(name)
    open_session = opener(runtime)
    began = time.perf_counter()
    run = open_session(MODELS / f"{name}.onnx")
    run(feeds)
    found = {"open": time.perf_counter() - began}
    run(feeds)
    return found | {"after": megabytes("VmRSS"), "peak": megabytes("VmHWM")}


def fresh(runtime, name, cache):
    command = [sys.executable, __file__, "--child", runtime, name]
    output = subprocess.check_output(command, env=os.environ | {"REWRITE_CACHE": cache})
    return json.loads(output)


def table(*header):
    print("\n|", " | ".join(header), "|\n|" + "---|" * len(header))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def opening(cache):
    times = "ONNX Runtime, s", "OpenVINO, s", "cold cache, s", "warm cache, s"
    table("model", *times)
    for name in ("resnet50.int8", "resnet50", "piper", "smollm.int8", "smollm.q4"):
        peers = ["onnxruntime", "openvino"] if name.startswith("resnet") else ["onnxruntime"]
        with tempfile.TemporaryDirectory() as empty:
            cold = fresh("rewrite", name, empty)["open"]
            rounds = [
                [fresh(runtime, name, empty)["open"] for runtime in (*peers, "rewrite")]
                for _ in range(3)
            ]
        *theirs, warm = (f"{statistics.median(each):.2f}" for each in zip(*rounds, strict=True))
        row(name, *[*theirs, ""][:2], f"{cold:.2f}", warm)


def memory(cache):
    table("model", "ONNX Runtime peak, MB", "peak, cold cache", "peak, warm cache", "once open")
    for name in ("mobilenetv2.int8", "resnet50.int8", "resnet50", "minilm.int8", "minilm", "vit"):
        found = [fresh(who, name, cache) for who in ("onnxruntime", "rewrite", "rewrite")]
        row(name, *(f"{each['peak']:.0f}" for each in found), f"{found[-1]['after']:.0f}")


def drift(_):
    """Every height with every width, the largest first. Then many sessions, one after another."""
    import onnx

    from rewrite import Session

    model, held = onnx.load(MODELS / "mobilenetv2.int8.onnx"), []
    del model.graph.value_info[:]
    for axis, size in ((2, "height"), (3, "width")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = size
    image = first_input("mobilenetv2")["x"]
    with Session(model) as session:
        for height in reversed(SIDES):
            for width in reversed(SIDES):
                session.run(None, {"x": image[..., :height, :width]})
            held.append(megabytes("VmRSS"))
    table("MobileNetV2 int8", "MB early", "MB at the end")
    row(f"{len(SIDES) ** 2:,} shapes", f"{held[0]:.1f}", f"{held[-1]:.1f}")
    held.clear()
    for _ in range(100):
        with Session(MODELS / "mobilenetv2.int8.onnx") as session:
            session.run(None, {"x": image})
        held.append(megabytes("VmRSS"))
    row("100 sessions, each closed", f"{held[2]:.1f}", f"{held[-1]:.1f}")


def main():
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(*sys.argv[2:])))
        return
    from rewrite.backend.target import cpu_name

    print(cpu_name())
    parts = {part.__name__: part for part in (opening, memory, drift)}
    with tempfile.TemporaryDirectory() as cache:
        for name in sys.argv[1:] or parts:
            parts[name](cache)


if __name__ == "__main__":
    main()
