"""The `rewrite` program. It imports nothing slow before it can catch a Ctrl-C."""

import atexit
import gc
import io
import sys

INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # a process of its own, in which most objects live to the end
        gc.set_threshold(2_000_000 if sys.argv[1:2] == ["apply"] else 100_000)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from rewrite.cli.app import run

        run(arguments)
    except (Exception, KeyboardInterrupt) as error:
        if not _is_interrupt(error):
            raise
        sys.exit(INTERRUPTED)


def _is_interrupt(error: BaseException | None) -> bool:
    """Ctrl-C in a library, as it loads for one, can come out as another error."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__cause__ or error.__context__)
    )
