"""Time and memory of whole `rewrite apply` processes, beside onnxscript's and ONNX Runtime's.

Usage: python -m benchmarks.apply_cost [--only PART]... [--onnxscript PYTHON] [--release DIR]

The models are those of make_models.py. `--onnxscript` names an interpreter that has that package.
`models` and `rules` run by default. `chain`, `million`, `huge`, a round trip of 2.5 GB of external
data, and `release`, beside the package `rewrite` in DIR, run only if they are named. A first run
starts with an empty cache of rules. This process imports nothing heavy, because a child's peak
memory starts at its parent's.
"""

import argparse
import compileall
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARTS = ("models", "rules", "chain", "million", "huge", "release")
MODELS = Path(os.environ.get("REWRITE_MODELS", "~/.cache/rewrite-models")).expanduser()
REWRITE = [sys.executable, "-c", "from rewrite.cli.main import main; main()"]

ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2])
"""
RUNTIME_BASIC = """
import sys
from rewrite.engine.ort import ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
ort.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
"""
MAKE_HUGE = """
import sys, numpy as np, onnx
from pathlib import Path
path, side, layers = Path(sys.argv[1]), 8192, 10
steps = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Identity(m{i})" for i in range(layers))
model = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["" : 18]>'
    f"g (float[1,{side}] x0) => (float[1,{side}] x{layers}) {{ {steps} }}"
)
weight = np.random.default_rng(0).standard_normal((side, side), np.float32) / np.float32(side**0.5)
with path.with_suffix(".onnx.data").open("wb") as data:
    for i in range(layers):
        tensor = model.graph.initializer.add(name=f"w{i}", data_type=1, dims=[side, side])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        entries = {"location": path.name + ".data", "offset": data.tell(), "length": weight.nbytes}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        data.write(np.roll(weight, i).data)
path.write_bytes(model.SerializeToString())
"""
PRINT_OUTPUT_DIGEST = """
import hashlib, sys, numpy as np
from rewrite.engine.ort import plain_session
x = np.linspace(-1, 1, 8192, dtype=np.float32)[None]
print(hashlib.sha256(plain_session(sys.argv[1]).run(None, {"x0": x})[0]).hexdigest())
"""

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    cpu_seconds: float


def measure(command: Command) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(
        time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime
    )


def race(commands: Mapping[str, Command], rounds: int) -> dict[str, Cost]:
    """The fastest run of each command, from interleaved rounds."""
    runs = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: min((run[name] for run in runs), key=lambda c: c.seconds) for name in commands}


def apply(model: Path, out: Path, *options: str | Path) -> Command:
    return [*REWRITE, "apply", model, "-o", out, *options]


def first_run(command: Command, folder: Path) -> Command:
    return ["env", f"REWRITE_CACHE={tempfile.mkdtemp(dir=folder)}", *command]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def show(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB"


def against_onnxscript(folder: Path, python: str, rounds: int) -> None:
    header("model", "rewrite", "onnxscript", "time ratio", "memory ratio", "time ratio, first run")
    for name in ("resnet50", "minilm", "vit"):
        model, out = MODELS / f"{name}.onnx", folder / "out.onnx"
        peer = [python, "-c", ONNXSCRIPT, model, folder / "peer.onnx"]
        ours, theirs = race({"ours": apply(model, out), "peer": peer}, rounds).values()
        measure([*REWRITE, "verify", model, out, "--input", model.with_suffix(".npz")])
        first = measure(first_run(apply(model, out), folder))
        ratios = (
            ours.seconds / theirs.seconds,
            ours.megabytes / theirs.megabytes,
            first.seconds / theirs.seconds,
        )
        row(name, show(ours), show(theirs), *(f"{ratio:.2f}" for ratio in ratios))


def against_release(folder: Path, release: Path, rounds: int) -> None:
    header("model", "nodes", "the release's", "cost", "the release's", "time ratio")
    names = ("resnet50", "mobilenetv2", "resnet50.int8", "minilm", "vit", "piper", "smollm.int8")
    for model in (*(MODELS / f"{name}.onnx" for name in names), chain(folder, 10_000)):
        ours = apply(model, folder / "out.onnx", "--json")
        commands = {"ours": ours, "theirs": ["env", f"PYTHONPATH={release.absolute()}", *ours]}
        reports = (json.loads(subprocess.check_output(each)) for each in commands.values())
        counts = [report["nodes"]["after"] for report in reports]
        new, old = race(commands, rounds).values()
        row(model.stem, *counts, show(new), show(old), f"{new.seconds / old.seconds:.2f}")


def chain(folder: Path, nodes: int) -> Path:
    path = folder / f"chain{nodes}.onnx"
    if not path.exists():
        measure([sys.executable, HERE / "make_chain.py", str(nodes), path])
    return path


def against_runtime(folder: Path, rounds: int) -> None:
    """With one rule that matches nothing, what is left is to start, load, infer and save."""
    header("10,000 nodes", "rewrite", "ONNX Runtime, basic", "time ratio")
    model, out, idle = chain(folder, 10_000), folder / "out.onnx", folder / "one.yaml"
    idle.write_text(idle_rules(1))
    commands = {
        "peer": [sys.executable, "-c", RUNTIME_BASIC, model, folder / "peer.onnx"],
        "fold": apply(model, out),
        "no rule fires": apply(model, folder / "same.onnx", "-r", idle),
    }
    costs = race(commands, rounds)
    measure([*REWRITE, "verify", model, out])
    theirs = costs.pop("peer")
    for name, ours in costs.items():
        row(name, show(ours), show(theirs), f"{ours.seconds / theirs.seconds:.2f}")


def scaling(folder: Path) -> None:
    """In CPU time, since the long run cannot be interleaved. The short one runs on both sides."""
    header("chain", "CPU time", "memory", "time ratio", "memory ratio")
    short, long = (apply(chain(folder, n), folder / "out.onnx") for n in (100_000, 1_000_000))
    before, large, after = map(measure, (short, long, short))
    seconds = (before.cpu_seconds + after.cpu_seconds) / 2
    row("100,000 nodes", f"{seconds:.0f} s", f"{after.megabytes:.0f} MB", "", "")
    ratios = large.cpu_seconds / seconds, large.megabytes / after.megabytes
    costs = f"{large.cpu_seconds:.0f} s", f"{large.megabytes:.0f} MB"
    row("1,000,000 nodes", *costs, *(f"{ratio:.1f}" for ratio in ratios))


def idle_rules(count: int) -> str:
    """Rules that never match, most of them rooted at ops that the models are full of."""
    unary = ["Sin", "Cos", "Atan", "Sinh", "Sign", "Floor", "Softsign", "Acos"]
    shapes = [
        "Relu({u}(Add(x, {n})))",
        "Mul(x, {n}.5)",
        "Conv(Relu(x), const w, group={n}, **_)",
        "{u}(Conv(x, const[{n}, ...] w, **_))",
        "Add(MatMul(x, const[_, {n}] w), const b)",
    ]
    rules = [
        f"  - name: idle-{i}\n    match: {shapes[i % 5].format(u=unary[i % 8], n=10_000 + i)}\n"
        "    rewrite: Abs(x)\n"
        for i in range(count)
    ]
    return "version: 1\nrules:\n" + "".join(rules)


def unmatched_rules(folder: Path, rounds: int) -> None:
    header("model", "fold", "and 1,000 rules that don't match", "time ratio", "added, first run")
    rules, out, other = folder / "idle.yaml", folder / "out.onnx", folder / "other.onnx"
    rules.write_text(idle_rules(1000))
    for model in (MODELS / "resnet50.onnx", chain(folder, 10_000)):
        more = apply(model, other, "-r", "fold", "-r", rules)
        plain, loaded = race({"plain": apply(model, out), "more": more}, rounds).values()
        measure(["cmp", out, other])
        first = [measure(first_run(each, folder)).seconds for each in (apply(model, out), more)]
        ratio = loaded.seconds / plain.seconds
        row(model.stem, show(plain), show(loaded), f"{ratio:.2f}", f"{first[1] - first[0]:.2f} s")


def huge(folder: Path) -> None:
    header("2.5 GB of external data", "rewrite", "same output")
    model, out = folder / "huge.onnx", folder / "copy.onnx"
    measure([sys.executable, "-c", MAKE_HUGE, model])

    def digest(path: Path) -> bytes:
        return subprocess.check_output([sys.executable, "-c", PRINT_OUTPUT_DIGEST, path])

    before = digest(model)
    for title, target in (("to another path", out), ("onto its own path", model)):
        row(title, show(measure(apply(model, target))), digest(target) == before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnxscript", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--release", type=Path, metavar="DIR")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    parts = options.only or ["models", "rules"]
    if "release" in parts and not (options.release and (options.release / "rewrite").is_dir()):
        parser.error("--only release needs a --release that holds the package rewrite")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # As an installed package would be.
    for package in ("api", "backend", "cli", "engine", "grammar"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    names = (
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    )
    print(next(names, platform.machine()).rpartition(": ")[2])
    with tempfile.TemporaryDirectory() as name:
        if "models" in parts:
            against_onnxscript(Path(name), options.onnxscript, options.rounds)
        if "chain" in parts:
            against_runtime(Path(name), options.rounds)
        if "million" in parts:
            scaling(Path(name))
        if "rules" in parts:
            unmatched_rules(Path(name), options.rounds)
        if "huge" in parts:
            huge(Path(name))
        if "release" in parts:
            against_release(Path(name), options.release, options.rounds)


if __name__ == "__main__":
    main()
