"""The one error root, and the places in a source file that errors point at."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

EXCERPT_WIDTH = 120


@dataclass(frozen=True, eq=False)
class Source:
    """A file's name as the user gave it, and its text."""

    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    """The characters `start` up to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def words(self) -> str:
        """The text, on one line."""
        return " ".join(self.text.split())

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's first line, cut to fit a terminal, with carets under the span."""
        begin = self.start - min(self.column - 1, EXCERPT_WIDTH // 2)
        line = self.source.text[begin : begin + EXCERPT_WIDTH].partition("\n")[0]
        offset = self.start - begin
        carets = max(1, min(self.end - self.start, len(line) - offset))
        return f"{line.expandtabs(1)}\n{' ' * offset}{'^' * carets}"


class RewriteError(Exception):
    """Bad input: a model, rule file, option or argument that the user can mend."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message, span)
        self.message = message
        self.span = span

    def __str__(self) -> str:
        if self.span is None:
            return self.message
        return f"{self.span}: {self.message}\n{self.span.excerpt()}"


class ManyErrors(RewriteError):
    """Every mistake found in one pass over some rule files."""

    def __init__(self, errors: Sequence[RewriteError]) -> None:
        super().__init__(errors[0].message, errors[0].span)
        self.args = (errors,)
        self.errors = tuple(errors)

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


@contextmanager
def collected(errors: list[RewriteError]) -> Iterator[None]:
    try:
        yield
    except RewriteError as error:
        errors.append(error)


def raise_all(errors: Sequence[RewriteError]) -> None:
    """Raise the errors as one, each once; do nothing if there are none."""
    flat = [
        e for error in errors for e in (error.errors if isinstance(error, ManyErrors) else [error])
    ]
    distinct = list({(error.message, error.span): error for error in flat}.values())
    if distinct:
        raise ManyErrors(distinct) if len(distinct) > 1 else distinct[0]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suffix for a message, such as "; did you mean 'strides'?", or "" if nothing is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    word = word.lower()[:100]
    swapped = (word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(len(word) - 1))
    close = [each for each in (word, *swapped) if each in by_lower]
    close = close or difflib.get_close_matches(word, by_lower, n=1)
    return f"; did you mean '{by_lower[close[0]]}'?" if close else ""
