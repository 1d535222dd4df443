"""`model.h` and `run.c`, from the templates beside this file."""

import json
import re
from pathlib import Path
from string import Template

from rewrite.backend.export.calls import Port, Program
from rewrite.backend.export.interface import MAX_THREADS, MESSAGE_BYTES
from rewrite.backend.export.weights import VERSION
from rewrite.backend.kernel import SLACK
from rewrite.backend.target import Target
from rewrite.grammar.errors import RewriteError

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
        raise RewriteError(
            f"a prefix is a letter, then up to 63 letters, digits and underscores, not {prefix!r}"
        )


def c_file(name: str, program: Program, prefix: str, target: Target) -> bytes:
    text = Path(__file__).with_name(name).read_text("utf-8")
    prefixes = {"model": prefix, "MODEL": prefix.upper()}
    text = re.sub(r"\b(model|MODEL)(?=_)", lambda found: prefixes[found[0]], text)
    sides = ("input", program.inputs), ("output", program.outputs)
    ports = (_line(kind, *each) for kind, ports in sides for each in enumerate(ports))
    return (
        Template(text)
        .substitute(
            target=_quoted(target.isa),
            ports="\n".join(ports),
            version=VERSION,
            inputs=len(program.inputs),
            outputs=len(program.outputs),
            max_rank=program.max_rank,
            padding=SLACK,
            message_bytes=MESSAGE_BYTES,
            max_threads=MAX_THREADS,
            threads=target.threads,
        )
        .encode("ascii")
    )


def _line(kind: str, number: int, port: Port) -> str:
    return f" * {kind} {number}: {port.type_and_shape} {_quoted(port.name)}"


def _quoted(name: str) -> str:
    """As a JSON string that can neither end a comment nor hold a trigraph."""
    return json.dumps(name).replace("*", r"\u002a").replace("?", r"\u003f")
