"""Write files so that a failure leaves what was there before, and no temporary file."""

import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rewrite.engine.io.paths import real_path
from rewrite.grammar.errors import RewriteError

_ENDING_SIGNALS = signal.SIGTERM, signal.SIGHUP
_cleanups: list[Callable[[], object]] = []
os.register_at_fork(after_in_child=_cleanups.clear)


@contextmanager
def finally_even_if_terminated(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` after the block, or before a signal ends the process; maybe twice.

    The handler is not left in place: a Python handler would wait for any native call to return.
    """
    in_main = threading.current_thread() is threading.main_thread()
    taken = [
        each for each in _ENDING_SIGNALS if in_main and signal.getsignal(each) == signal.SIG_DFL
    ]
    _cleanups.append(cleanup)
    for each in taken:
        signal.signal(each, _terminate)
    try:
        yield
    finally:
        with suppress(OSError):
            cleanup()
        _cleanups.remove(cleanup)
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


def _terminate(number: int, _frame: object) -> None:
    for cleanup in _cleanups[::-1]:
        with suppress(OSError):
            cleanup()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives the signal


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="rewrite-")
    with finally_even_if_terminated(folder.cleanup):
        yield Path(folder.name)


class Staging:
    """Files that are written under temporary names, and then take their places in order."""

    def __init__(self) -> None:
        self._places: dict[Path, Path] = {}
        self._committed = False

    def add(self, place: Path) -> Path:
        """The temporary name of what will replace `place`."""
        scratch = place.parent / f".rewrite-{secrets.token_hex(8)}.tmp"
        self._places[scratch] = place
        return scratch

    @contextmanager
    def file(self, place: Path, like: Path | None = None) -> Iterator[BinaryIO]:
        """It gets the permissions of the file that it stands in for: `like`, or else `place`."""
        old = like or place
        with self.add(place).open("xb") as file:
            if replaces := old.exists():
                os.fchmod(file.fileno(), old.stat().st_mode)
            yield file
            if replaces:  # or a power cut could take the old contents and the new
                file.flush()
                os.fsync(file.fileno())

    def commit(self) -> None:
        self._committed = True
        try:
            for scratch, place in self._places.items():
                if os.path.lexists(scratch):
                    scratch.replace(place)
        except OSError:
            self._committed = False
            raise

    def settle(self) -> None:
        """Finish a commit that was interrupted, and remove what is left."""
        if self._committed:
            with suppress(OSError):
                self.commit()
        for scratch in self._places:
            scratch.unlink(missing_ok=True)


@contextmanager
def staged() -> Iterator[Staging]:
    staging = Staging()
    with finally_even_if_terminated(staging.settle):
        yield staging
        staging.commit()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Word the block's OSError as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise RewriteError(f"{path}: cannot write: {error.strerror}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block ends without an error."""
    with writing(path):
        if path.is_char_device() or path.is_fifo():  # /dev/null must not be replaced
            with path.open("wb") as file:
                yield file
        else:
            with staged() as staging, staging.file(real_path(path)) as file:
                yield file
