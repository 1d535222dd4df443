"""The `rewrite` program. It imports nothing slow before it can catch a Ctrl-C."""

import io
import sys

INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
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
