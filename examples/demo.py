"""`make demo`: rewrite the example int8 network, check it, run it natively and time it."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
INPUT = "--input examples/net.npz"
STEPS = {
    "Fuse and lower an int8 network, and check the result against the original": (
        "apply examples/net.int8.onnx -o out.onnx -r fold -r fuse -r lower --check"
    ),
    "Run it on kernels generated for this CPU": (
        f"run out.onnx {INPUT} --placement qualifying --profile"
    ),
    "Time it beside its peers": f"bench examples/net.int8.onnx {INPUT}",
}


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "examples").symlink_to(HERE)
        for title, command in STEPS.items():
            print(f"\n# {title}\n$ rewrite {command}\n", flush=True)
            program = Path(sys.executable).with_name("rewrite")
            if code := subprocess.call([program, *shlex.split(command)], cwd=scratch):
                return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
