"""Run strict mypy on the source, laid out as it is installed.

Usage: typecheck.py [PACKAGE_OR_MODULE ...]   (default: all of `rewrite`)

mypy cannot follow setuptools' package-dir mapping, so it is shown a folder of links instead.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    config = ROOT / "pyproject.toml"
    folders = tomllib.loads(config.read_text())["tool"]["setuptools"]["package-dir"]
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "rewrite")
        package.mkdir()
        for entry in (ROOT / folders.pop("rewrite")).iterdir():
            (package / entry.name).symlink_to(entry)
        for name, folder in folders.items():
            (package / name.removeprefix("rewrite.")).symlink_to(ROOT / folder)
        targets = [word for name in sys.argv[1:] or ["rewrite"] for word in ("-p", name)]
        options = ["--config-file", str(config), "--cache-dir", str(ROOT / ".mypy_cache")]
        return subprocess.call([sys.executable, "-m", "mypy", *options, *targets], cwd=scratch)


if __name__ == "__main__":
    sys.exit(main())
