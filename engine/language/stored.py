"""Checked rule files in the cache, from which they load twenty times as fast as they parse."""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

import onnx
import onnx_ir as ir

from rewrite import grammar
from rewrite.engine import cache as disk
from rewrite.engine import ops
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.language.functions.callers import Functions
from rewrite.engine.language.params import Settings
from rewrite.engine.language.rule import RuleSet
from rewrite.grammar.document import read_source
from rewrite.grammar.errors import RewriteError, Source


def checked_rules(
    source: Source, path: Path, settings: Settings, functions: Functions, errors: list[RewriteError]
) -> RuleSet:
    """The rules of one file. The cache holds machine code, so pickles trust it no further.

    Nothing tells whether a caller's function has changed, so with any, the cache is left out.
    """
    given = repr(sorted(settings.items()))
    key = f"{_makers()} {source.name!a} {str(path.absolute())!a} {given!a} {source.text}"
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40] + disk.RULES
    if not functions and (parts := disk.fetch(name)):
        with collector_paused():
            rules: RuleSet = pickle.loads(parts[0].data)
        if all(_holds(Path(each), text) for each, text in rules.imported.items()):
            return rules
    from rewrite.engine.language.read import read_rules
    from rewrite.engine.language.read_vocabulary import Reading

    before = len(errors)
    rules = read_rules(source, path, Reading(settings, functions), errors)
    if not functions and len(errors) == before:
        with suppress(RecursionError):  # a pattern too deep for pickle is parsed each time
            disk.store(name, [pickle.dumps(rules)])
    return rules


def _holds(path: Path, text: str) -> bool:
    try:
        return read_source(path).text == text
    except RewriteError:
        return False


@cache
def _makers() -> str:
    """Stands for all that decides what a text is read as: the language, and ONNX's schemas."""
    digest = hashlib.sha256(f"{sys.version} {onnx.__version__} {ir.__version__}".encode())
    for folder in (Path(grammar.__file__).parent, Path(__file__).parent, Path(ops.__file__).parent):
        for path in sorted([*folder.rglob("*.py"), *folder.glob("*.lark")]):
            digest.update(path.read_bytes())
    digest.update(files("rewrite.rules").joinpath("prelude.yaml").read_bytes())
    return digest.hexdigest()
