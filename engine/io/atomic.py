"""Write a file so that a failure leaves what was there before."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rewrite.grammar.errors import RewriteError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block ends without an error."""
    target = path.resolve()
    scratch = target.parent / f".rewrite-{secrets.token_hex(8)}.tmp"
    try:
        if target.is_char_device() or target.is_fifo():  # /dev/null must not be replaced
            with target.open("wb") as file:
                yield file
            return
        try:
            with scratch.open("xb") as file:
                yield file
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise RewriteError(f"{path}: cannot write: {error.strerror}") from error
