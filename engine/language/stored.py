"""Checked rule files in the cache, from which they load twenty times as fast as they parse."""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import onnx
import onnx_ir as ir

from rewrite import grammar
from rewrite.engine import cache as disk
from rewrite.engine import ops
from rewrite.engine.language.read import read_rules
from rewrite.engine.language.rule import RuleSet
from rewrite.grammar.document import parse_document
from rewrite.grammar.errors import Source


def checked_rules(source: Source) -> RuleSet:
    """The rules of one file. The cache holds machine code, so pickles trust it no further."""
    key = f"{_makers()} {source.name!a} {source.text}"
    name = hashlib.sha256(key.encode()).hexdigest()[:40] + disk.RULES
    rules: RuleSet
    if parts := disk.fetch(name):
        rules = pickle.loads(parts[0].data)
    else:
        rules = read_rules(parse_document(source))
        with suppress(RecursionError):  # a pattern too deep for pickle is parsed each time
            disk.store(name, [pickle.dumps(rules)])
    return rules


@cache
def _makers() -> str:
    """Stands for all that decides what a text is read as: the language, and ONNX's schemas."""
    digest = hashlib.sha256(f"{sys.version} {onnx.__version__} {ir.__version__}".encode())
    for folder in (Path(grammar.__file__).parent, Path(__file__).parent, Path(ops.__file__).parent):
        for path in sorted([*folder.rglob("*.py"), *folder.glob("*.lark")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()
