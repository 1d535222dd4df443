"""`run.c`, and the names in the C files."""

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.backend.export.interface import TYPES
from rewrite.backend.target import target_for
from tests.backend.export.linking import HERE, SANITIZED, STRICT, compiled
from tests.backend.runtime.agreement import floats
from tests.support import EXAMPLES, parse


@pytest.mark.parametrize("name", ["net.onnx", "net.int8.onnx"])
def test_the_example_gives_the_bits_of_a_session(name, tmp_path):
    feed = dict(np.load(EXAMPLES / "net.npz"))
    want = rewrite.Session(EXAMPLES / name, threads=2, placement="qualifying").run(None, feed)
    program = HERE.link(compiled(EXAMPLES / name, tmp_path, threads=2))
    for flags in ([], ["--threads", "1", "--repeat", "2"]):
        np.testing.assert_array_equal(program.run(feed.values(), flags=flags), want, strict=True)


def test_every_dtype_and_layout_of_a_file(tmp_path):
    types = sorted(each for each in TYPES if target_for().has_halves or each.name != "FLOAT16")
    ports = [", ".join(f"{t.name.lower()}[A, B, C] {x}{t.value}" for t in types) for x in "xy"]
    nodes = (f"y{t.value} = Transpose<perm = [0, 1, 2]>(x{t.value})" for t in types)
    text = f"g ({ports[0]}) => ({ports[1]}) {{ {' '.join(nodes)} }}"
    program = HERE.link(compiled(text, tmp_path), flags=[*STRICT, *SANITIZED])
    plain = [(np.arange(24).reshape(2, 3, 4) * 997 % 251).astype(t.numpy()) for t in types]
    for arrays in (plain, [x.T for x in plain], [x[:, :0] for x in plain]):
        for saved in (arrays, [x.astype(x.dtype.newbyteorder(">")) for x in arrays]):
            for have, want in zip(program.run(saved, len(types)), arrays, strict=True):
                np.testing.assert_array_equal(have, want, strict=True)


def npy(header, data=bytes(8), version=1):
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def header(descr="'<f4'", shape="(2,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n"


def test_bad_files_and_arguments(tmp_path):
    folder = compiled("g (float[N] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }", tmp_path)
    program = HERE.link(folder, flags=[*STRICT, *SANITIZED])
    (folder / "y.npy").write_text("kept")
    for content, words in (
        (b"", "x.npy: it is not a .npy file"),
        (b"PK\x03\x04" + bytes(99), "not a .npy file"),
        (npy(header(), version=9), "unknown version"),
        (npy(header())[:30], "cut short"),
        (npy(header(), bytes(7)), "cut short"),
        (npy(header(), bytes(9)), "longer than its shape"),
        (npy(header() + " " * 70_000, version=2), "too long"),
        (npy("{}"), "no shape"),
        (npy("{'shape': (2,"), "bad shape"),
        (npy("{'shape': (2,), 'fortran_order': False, 'descr': '"), "must be float32"),
        (npy(header("'<f8'", "(1,)")), "must be float32"),
        (npy(header("[('a', '<f4')]")), "must be float32"),
        (npy(header(shape="(-2,)")), "bad shape"),
        (npy(header(shape=f"({2**70},)")), "bad shape"),
        (npy(header(shape=f"({2**62}, {2**62})")), "cut short"),
        (npy(header(shape=str((1,) * 9))), "more dimensions"),
        (npy(header(shape="(1, 2)")), "input 'x' must have the shape [N], but its rank is 2"),
    ):
        (folder / "x.npy").write_bytes(content)
        done = program.call("model.weights", "x.npy", "y.npy")
        assert done.returncode == 2 and words in done.stderr, (content[:80], done.stderr)
    assert (folder / "y.npy").read_text() == "kept"
    (folder / "x.npy").write_bytes(npy(header(), np.float32([1, 2]).tobytes(), version=3))
    for arguments, words in (
        ("model.weights x.npy", "input x: float32[?]"),
        ("--threads two model.weights x.npy y.npy", "usage"),
        ("--threads 1025 model.weights x.npy y.npy", "from 1 to 1024"),
        ("model.weights absent.npy y.npy", "absent.npy: No such file"),
        ("model.weights x.npy absent/y.npy", "absent/y.npy: No such file"),
        ("model.weights x.npy /dev/full", "No space"),
    ):
        done = program.call(*arguments.split())
        assert done.returncode == 2 and words in done.stderr
    assert program.call("model.weights", "x.npy", "y.npy").returncode == 0
    np.testing.assert_array_equal(np.load(folder / "y.npy"), np.float32(3), strict=True)


def test_names_stay_text(tmp_path):
    name = '*/\n#error "x" ??/\n%n%s $inputs model_run \\\x1b[2J\u00e9\u202e /*'
    model = parse("g (float[3] t, int64[N] i) => (float[N] y) { y = Gather(t, i) }")
    (node,), graph = model.graph.node, model.graph
    graph.input[1].name = node.input[1] = node.name = name
    graph.input[1].type.tensor_type.shape.dim[0].dim_param = name
    graph.output[0].name = node.output[0] = name * 99
    program = HERE.link(compiled(model, tmp_path, prefix="Net_2"))
    table = floats(3)
    np.testing.assert_array_equal(program.run([table, np.int64([2])]), [table[2:]])
    printed = program.call().stderr
    for wrong in (np.int64([3]), np.int64([[0]])):
        np.save(tmp_path / "1.npy", wrong)
        done = program.call("model.weights", "0.npy", "1.npy", "2.npy")
        assert done.returncode == 2 and r"\n%n%s $inputs model_run \\x1b[2Jé\u202e" in done.stderr
        printed += done.stderr
    assert "\x1b" not in printed
    assert rewrite.Session(tmp_path).get_inputs()[1].name == name


def test_random_numbers_differ_from_run_to_run(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g () => (float[999] y)'
        "{ y = RandomNormal<shape = [999]>() }"
    )
    program, session = HERE.link(compiled(model, tmp_path)), rewrite.Session(tmp_path)
    draws = [*program.run([]), *program.run([]), *session.run(None, {}), *session.run(None, {})]
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 0.3
    assert abs(np.std(draws) - 1) < 0.1
