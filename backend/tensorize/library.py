"""The instructions that a target may use, and the choice among them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import llvmlite.binding as llvm

from rewrite import rules
from rewrite.backend.codegen.types import F32, I16
from rewrite.backend.target import Target, architecture_of
from rewrite.backend.tensorize.intrinsic import Intrinsic
from rewrite.backend.tensorize.nest import Access, Loop, Nest
from rewrite.backend.tensorize.probe import check_compiles, fuzz_intrinsic
from rewrite.backend.tensorize.reader import read_intrinsic
from rewrite.backend.tensorize.unify import Match, Mismatch, unify
from rewrite.grammar.document import Node, as_items, as_mapping, read_document
from rewrite.grammar.errors import ManyErrors, RewriteError


def read_intrinsics(lists: Iterable[Node]) -> tuple[Intrinsic, ...]:
    """The entries under some files' `intrinsics:` keys. All mistakes are reported together."""
    found: dict[str, Intrinsic] = {}
    errors = []
    for item in (item for node in lists for item in as_items(node, "'intrinsics:'")):
        try:
            intrinsic = read_intrinsic(item)
            if (first := found.setdefault(intrinsic.name, intrinsic)) is not intrinsic:
                message = f"the intrinsic '{first.name}' is already declared at {first.span}"
                raise RewriteError(message, intrinsic.span)
        except RewriteError as error:
            errors.append(error)
    if errors:
        raise ManyErrors(errors)
    return tuple(found.values())


@cache
def builtin_intrinsics() -> tuple[Intrinsic, ...]:
    paths = sorted(Path(rules.__file__).with_name("intrinsics").glob("*.yaml"))
    files = (as_mapping(read_document(path), "a rule file") for path in paths)
    return read_intrinsics(file.entries["intrinsics"] for file in files)


@lru_cache(maxsize=32)
def available(target: Target) -> tuple[Intrinsic, ...]:
    """In order of preference: the user's as written, then the target's own.

    A user's instruction is tried first, so a bad one is an error here and never a wrong result.
    """
    own = read_intrinsics(target.intrinsics)
    for intrinsic in own:
        if (finding := fuzz_intrinsic(intrinsic)).verdict == "refuted":
            message = f"'{intrinsic.name}' does not do what it declares: {finding.detail}"
            raise RewriteError(message, intrinsic.span)
    own = tuple(each for each in own if why_unavailable(each, target) is None)
    for intrinsic in own:
        check_compiles(intrinsic, target.triple)
    builtin = {each.name: each for each in builtin_intrinsics()}
    return (*own, *(builtin[name] for name in target.instructions))


def why_unavailable(intrinsic: Intrinsic, target: Target) -> Mismatch | None:
    """Why the target can't use the instruction at all."""
    builtin = intrinsic in builtin_intrinsics()
    is_here = target.architecture == architecture_of(llvm.get_process_triple())
    allowed = target.features | target.available if is_here and not builtin else target.features
    if missing := sorted(set(intrinsic.requires) - allowed):
        lacking = (
            "this CPU" if is_here and set(missing) - target.available else f"--isa {target.isa}"
        )
        return Mismatch(f"it requires {', '.join(missing)}, which {lacking} lacks")
    if intrinsic.vector_bytes > target.vector_bytes:
        return Mismatch(
            f"it has {intrinsic.lanes} lanes, but the vectors of {target.isa} have "
            f"{target.vector_bytes // 4}"
        )
    return None


def tensorize(nest: Nest, target: Target) -> Iterator[Match]:
    """The available instructions that fit, the preferred one first.

    Of built-in ones that are equally fast, that is the one whose operands need the least work.
    """

    def rank(each: Intrinsic) -> object:
        return each.speed if each in builtin_intrinsics() else each.name

    for _, alike in groupby(available(target), rank):
        found = (unify(intrinsic, nest) for intrinsic in alike)
        yield from sorted((m for m in found if isinstance(m, Match)), key=lambda m: m.extra_work)


def guarded_match(nest: Nest, target: Target) -> Match | None:
    """For a kernel that sees to saturation itself, if the best instruction for bytes saturates."""
    middle = sum(nest.weights.element.limits) // 2 + 1
    matches = list(tensorize(replace(nest, weight_range=lambda: (middle, middle)), target))
    best = matches[0] if matches and matches[0].intrinsic in builtin_intrinsics() else None
    if best is None or best.intrinsic.saturation is None or best.swapped or best.row_sums:
        return None
    exact = (m.intrinsic for m in matches if m.lanes == best.lanes and m.data.target == I16)
    return replace(best, exact=next(exact))


def float_products(target: Target) -> Match:
    """The instruction for a product of float matrices, with one term in each lane."""
    loops = Loop("row", 2), Loop("column", target.vector_bytes), Loop("term", 2)
    nest = Nest(
        loops,
        Access("the result", F32, {"row": target.vector_bytes, "column": 1}),
        Access("the input", F32, {"row": 2, "term": 1}),
        Access("the weights", F32, {"column": 0, "term": 0}),
        0,
        lambda: (0, 0),
    )
    found = (unify(each, nest) for each in available(target) if each.is_lanewise)
    fitting = (each for each in found if isinstance(each, Match) and each.depth == 1)
    return next(each for each in fitting if each.intrinsic.vector_bytes == target.vector_bytes)
