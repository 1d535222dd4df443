"""Link compiled folders into programs and run them, here or under an emulator."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import rewrite
from tests.support import parse

STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
SANITIZED = "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


def compiled(text, folder, opset=18, **options):
    rewrite.compile(parse(text, opset) if isinstance(text, str) else text, folder, **options)
    return folder


@dataclass(frozen=True)
class Program:
    words: tuple  # the emulator's, and then the executable
    folder: Path

    def call(self, *arguments):
        """With an empty environment, so that nothing of Python's can be found."""
        words = list(map(str, (*self.words, *arguments)))
        return subprocess.run(
            words, cwd=self.folder, env={}, capture_output=True, text=True, timeout=600
        )

    def run(self, inputs, outputs=1, flags=()):
        """What `run.c` makes of these arrays, which are in the model's order."""
        names = [f"{n}.npy" for n in range(len(inputs) + outputs)]
        for name, array in zip(names, inputs, strict=False):
            np.save(self.folder / name, array)
        done = self.call(*flags, "model.weights", *names)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return [np.load(self.folder / name) for name in names[len(inputs) :]]


@dataclass(frozen=True)
class Toolchain:
    cc: str = "cc"
    emulator: tuple = ()

    def require(self):
        """Skips the test where a tool is missing."""
        for tool in (self.cc, *self.emulator[:1]):
            if not shutil.which(tool):
                pytest.skip(f"{tool} is not installed")

    def link(self, folder, sources=("run.c", "model.o"), flags=STRICT, name="run"):
        self.require()
        words = [self.cc, *flags, "-I.", *map(str, sources), "-lm", "-lpthread", "-o", name]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        emulator = *map(shutil.which, self.emulator[:1]), *self.emulator[1:]
        return Program((*emulator, folder / name), folder)


def arm(cpu="max"):
    """Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user."""
    emulator = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu
    return Toolchain("aarch64-linux-gnu-gcc", emulator)


HERE = Toolchain()


def arm_listing(folder):
    """The address, the mnemonic and the operands of each instruction in the object."""
    words = "aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", folder / "model.o"
    lines = re.findall(r"(?m)^ *(\w+):\t(\S+)(.*)", subprocess.check_output(words, text=True))
    return [(int(address, 16), *rest) for address, *rest in lines]


def symbols(folder):
    """The object's symbols, with nm's letter for each."""
    if not shutil.which("nm"):
        pytest.skip("nm is not installed")
    listing = subprocess.check_output(["nm", "-P", folder / "model.o"], text=True)
    return dict(line.split()[:2] for line in listing.splitlines())
