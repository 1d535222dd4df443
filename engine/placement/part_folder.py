"""The folder of `--partitions`: a model for each part, and their manifest."""

import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rewrite.engine.io.atomic import finally_even_if_terminated, staged, writing
from rewrite.engine.io.files import save_model
from rewrite.engine.io.paths import data_files, real_path
from rewrite.engine.placement.partitions import Part
from rewrite.grammar.errors import RewriteError

MANIFEST = "manifest.json"
VERSION = 1
_OURS = re.compile(r"manifest\.json|(0|[1-9][0-9]*)\.onnx(\.data)?")


def check_folder(folder: Path, used: Iterable[Path | None] = ()) -> None:
    """Refuse a folder in which parts would replace anything but earlier parts."""
    with writing(folder):
        if folder.exists() and not folder.is_dir():
            raise RewriteError(f"{folder}: cannot write parts: it is a file")
        if not folder.parent.is_dir():
            raise RewriteError(f"{folder}: cannot write: there is no folder '{folder.parent}'")
        for path in map(real_path, filter(None, used)):
            for each in (path, *(data_files(path) if path.parent == real_path(folder) else ())):
                inside = each.parent == real_path(folder) and _OURS.fullmatch(each.name)
                if inside or each == real_path(folder):
                    message = f"{folder}: cannot write parts: this command already uses {each.name}"
                    raise RewriteError(message)
        earlier = _earlier(folder)
        for path in sorted(folder.iterdir()) if folder.exists() else ():
            if _OURS.fullmatch(path.name) and path not in earlier:
                message = f"{folder}: cannot write parts: its {path.name} is not of earlier parts"
                raise RewriteError(message)


def manifest_of(parts: Sequence[Part]) -> dict[str, Any]:
    entries = [
        {
            "file": f"{at}.onnx",
            "device": part.device,
            "inputs": part.inputs,
            "outputs": part.outputs,
        }
        for at, part in enumerate(parts)
    ]
    return {"version": VERSION, "parts": entries}


def write_parts(parts: Sequence[Part], folder: Path) -> None:
    """Nothing takes its place before all is written. Earlier parts go, and other files stay."""
    manifest = manifest_of(parts)
    with writing(folder):
        scratch = tempfile.TemporaryDirectory(
            prefix=".rewrite-", suffix=".tmp", dir=folder if folder.exists() else folder.parent
        )
        with finally_even_if_terminated(scratch.cleanup):
            made = Path(scratch.name)
            for part, entry in zip(parts, manifest["parts"], strict=True):
                save_model(part.model, made / entry["file"])
            (made / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
            names = sorted(path.name for path in made.iterdir())  # the manifest comes last
            stale = _earlier(folder).difference(folder / name for name in names)
            folder.mkdir(exist_ok=True)
            with staged() as staging:
                for name in names:
                    (made / name).replace(staging.add(folder / name))
        for path in stale:
            path.unlink(missing_ok=True)


def _earlier(folder: Path) -> set[Path]:
    """The files of the parts that the folder holds now."""
    try:
        names = [each["file"] for each in json.loads((folder / MANIFEST).read_bytes())["parts"]]
        names += [MANIFEST, *(name + ".data" for name in names)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return set()
    return {folder / name for name in names if _OURS.fullmatch(name)}
