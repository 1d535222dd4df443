"""From a model to the four files of a compiled folder."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from rewrite.backend import jit, tensorize
from rewrite.backend.export.c_files import c_file, check_prefix
from rewrite.backend.export.calls import Port, Program, program_of
from rewrite.backend.export.interface import EXAMPLE, HEADER, OBJECT, WEIGHTS
from rewrite.backend.export.library import Symbols, library
from rewrite.backend.export.refusals import require_native
from rewrite.backend.export.weights import WeightsFile
from rewrite.backend.planning.assembly import assemble
from rewrite.backend.planning.operations import Operations
from rewrite.backend.planning.planner import plan
from rewrite.backend.runtime.executable import Executable
from rewrite.backend.runtime.machine import machine
from rewrite.backend.runtime.opening import check_threads
from rewrite.backend.runtime.signature import Signature
from rewrite.backend.runtime.team import dismiss, hire
from rewrite.backend.target import Target, for_any_cpu, target_for
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.interface.input_shapes import WantedShapes
from rewrite.engine.interface.surgery import Surgery, operate
from rewrite.engine.io.atomic import staged, writing
from rewrite.engine.io.files import load_model
from rewrite.engine.io.paths import check_holds_no_weights, checked_path, real_path
from rewrite.engine.language.load import RuleSource, load_rules
from rewrite.engine.pipeline import FOR_THE_BACKEND, optimise
from rewrite.grammar.errors import RewriteError


class Summary(NamedTuple):
    target: str
    features: list[str]  # that the object asks of a CPU
    inputs: list[Port]
    outputs: list[Port]
    files: dict[str, int]  # their bytes


def compile_model(
    source: str | os.PathLike[str] | onnx.ModelProto,
    folder: Path,
    isa: str | None,
    threads: int,
    prefix: str,
    input_shapes: WantedShapes,
    rules: Sequence[RuleSource],
    params: object,
    functions: object,
) -> Summary:
    """Raises NotNative before it compiles or writes anything."""
    check_threads(threads)
    check_prefix(prefix)
    _check_folder(folder, [checked_path(source)] if isinstance(source, str | os.PathLike) else [])
    rule_set = load_rules([*FOR_THE_BACKEND, *rules], params, functions)
    target = target_for(isa, int(threads), rule_set.intrinsics)
    target = target if isa is None else for_any_cpu(target)
    tensorize.available(target)
    with collector_paused():
        operate(model := load_model(source), Surgery(freeze=True, input_shapes=input_shapes))
        model = optimise(model, rule_set)
        schedule = plan(Operations(model), target)
        require_native(schedule)
        linking = jit.Linking(target)
        symbols = Symbols(*(linking.add(each(target)) for each in (machine, hire, dismiss)))
        linking.objects(symbols)  # or the end of the assembly would cancel them
        executable = assemble(schedule, Signature.of(model), compilation=linking)
    return _written(program_of(executable), linking, symbols, target, folder, prefix)


def _check_folder(folder: Path, models: Sequence[Path]) -> None:
    """Refuse, before any long work, what cannot be written."""
    with writing(folder):
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir():
            raise RewriteError(f"{folder}: cannot write: '{nearest}' is not a folder")
        for path in (folder / name for name in (OBJECT, HEADER, WEIGHTS, EXAMPLE)):
            if path.exists() and not path.is_file():
                raise RewriteError(f"{path}: cannot write: it is not a file")
            if real_path(path) in map(real_path, models):
                raise RewriteError(f"{path}: cannot write: it is the model")
            check_holds_no_weights(path, models)


def _written(
    program: Program,
    linking: jit.Linking,
    symbols: Symbols,
    target: Target,
    folder: Path,
    prefix: str,
) -> Summary:
    names = dict(zip(symbols, symbols._fields, strict=True)) | _kernel_names(program.executable)
    parts = dict(zip(names, linking.objects(names), strict=True))
    tables = program.instructions, program.arguments, program.registers
    code = " ".join(names).encode() + b"".join(table.tobytes() for table in tables)
    weights = WeightsFile(_description(program, target, prefix), [*program.weights.values()], code)
    main = library(program, weights, symbols, prefix, target, linking.features)
    object_file = linking.object_file(main, parts, {k: f"{prefix}.{v}" for k, v in names.items()})

    files = {name: c_file(name, program, prefix, target) for name in (HEADER, EXAMPLE)}
    files = {OBJECT: object_file, **files}
    with writing(folder), staged() as staging:
        folder.mkdir(parents=True, exist_ok=True)
        with staging.file(real_path(folder / WEIGHTS)) as file:
            weights.write(file, object_file)
        for name, content in files.items():
            with staging.file(real_path(folder / name)) as file:
                file.write(content)
    sizes = {name: len(content) for name, content in files.items()} | {WEIGHTS: weights.size}
    return Summary(target.isa, sorted(linking.features), program.inputs, program.outputs, sizes)


def _kernel_names(executable: Executable) -> dict[str, str]:
    """For a profiler or a debugger."""
    kinds = {executable.instructions[at, 1]: call.kind for at, call in executable.calls.items()}
    return {
        symbol: f"{re.sub('[^A-Za-z0-9]+', '_', kinds[number])}.{number}"
        for number, symbol in enumerate(executable.kernels)
    }


def _description(program: Program, target: Target, prefix: str) -> dict[str, Any]:
    """What `reopening` reads. Later releases rely on each key."""
    executable = program.executable
    kinds: list[list[str]] = [[] for _ in executable.dispatches]
    for call in executable.calls.values():
        kinds[call.dispatch].append(call.kind)
    inputs = (parameter.arg for parameter in executable.signature.inputs.values())
    sides = (
        ("inputs", inputs, program.inputs),
        ("outputs", executable.signature.outputs, program.outputs),
    )
    return {
        "prefix": prefix,
        "target": target.isa,
        "triple": target.triple,
        "metadata": asdict(executable.signature.metadata),
        "max_rank": program.max_rank,
        "dispatches": [
            [name, own] for (name, _), own in zip(executable.dispatches, kinds, strict=True)
        ],
    } | {
        side: [
            {"name": arg.name, "type": port.type.value, "shape": arg.shape}
            for arg, port in zip(args, ports, strict=True)
        ]
        for side, args, ports in sides
    }
