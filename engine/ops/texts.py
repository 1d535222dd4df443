"""Ops on strings, and on the words that they are split into."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rewrite.engine.fuzz.solver import check
from rewrite.engine.ops.drawing import ABSENT, FEW, FLAG, POSITIVE, broadcast_values
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

_WORDS = ("a", "the", "b", "A")


class _OfText(Inferred):
    roles = {0: "text", 1: "text"}


class RegexFullMatch(_OfText, ops="RegexFullMatch"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(op.offer("pattern", ("a", "a.*", "[a-z]+", ".", "(?i)the|b")) is not ABSENT)
        op.y.like(op.x)


class StringConcat(_OfText, ops="StringConcat"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        broadcast_values(op, op.given())


class StringNormalizer(_OfText, ops="StringNormalizer"):
    guesses = True

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.x.has(*[1] * op.decide("batched", FLAG), op.number("words", FEW))
        op.y.like(op.x)
        op.offer("case_change_action", ("NONE", "LOWER", "UPPER"))
        op.offer("is_case_sensitive", FLAG)
        op.offer("locale", ["C"])
        for word in words.variables() if (words := op.stated_list("stopwords", (1, 2))) else ():
            op.pick(word, _WORDS)


class StringSplit(_OfText, ops="StringSplit"):
    guesses = True
    output_counts = (2,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.offer("delimiter", (ABSENT, " ", ",", "a"))
        op.offer("maxsplit", (ABSENT, 1, 2))
        op.y.has(*op.x.dims(), op.number("parts", FEW))
        op.outputs[-1].like(op.x)


class TfIdfVectorizer(_OfText, ops="TfIdfVectorizer"):
    """It is drawn with a pool of two words and one pair."""

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.pick(op.x.rank.within((1, 2)), (1, 2))
        op.y.has(*[size.within(POSITIVE) for size in op.x.dims()][:-1], 3)
        op.offer("mode", ("TF", "IDF", "TFIDF"))
        op.offer("max_skip_count", (0, 1))
        check(op.offer("min_gram_length", (1, 2)) <= op.offer("max_gram_length", (2, 1)))
        op.ints("ngram_counts").set([0, 2])
        op.ints("ngram_indexes").set([1, 0, 2])
        if weights := op.stated_list("weights", [3]):
            weights.set([0.5, 2, 1])
        pools = ["pool_strings", "pool_int64s"]
        used, unused = pools if (spelt := op.x.numpy_dtype().kind == "O") else pools[::-1]
        op.ints(used).set(["a", "b", "a", "b"] if spelt else [1, 2, 1, 2])
        op.ints(unused).length.set(ABSENT)
