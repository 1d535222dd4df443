import numpy as np
import pytest

from rewrite.engine.inputs.npz import load_inputs, load_samples
from rewrite.engine.io.files import load_model
from rewrite.grammar.errors import RewriteError
from tests.support import EXAMPLES, parse


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"X": x}, "no input 'X'; did you mean 'x'?"),
        (lambda x: {}, "no array for the input 'x'"),
        (lambda x: {"x": x.astype(np.float64)}, "must be float32, not float64"),
        (lambda x: {"x": x.transpose(0, 2, 3, 1)}, "[samples, 3, 32, 32], not [8, 32, 32, 3]"),
        (lambda x: {"x": x[0]}, "one sample a row"),
        (lambda x: {"x": x[:0]}, "no samples"),
        (lambda x: {"x": x * np.float32("nan")}, "NaN"),
    ],
)
def test_bad_samples(tmp_path, change, message):
    np.savez(path := tmp_path / "bad.npz", **change(np.load(EXAMPLES / "net.calib.npz")["x"]))
    with pytest.raises(RewriteError) as caught:
        load_samples(path, load_model(EXAMPLES / "net.onnx"))
    assert str(caught.value).startswith(f"{path}: ") and message in str(caught.value)


def test_sizes_of_one_name_must_be_equal_unless_it_is_a_placeholder(tmp_path):
    def model(name):
        head = f"g (float[{name}] a, float[{name}] b) => (float[?] y)"
        return load_model(parse(f"{head} {{ y = Add(a, b) }}"))

    np.savez(path := tmp_path / "x.npz", a=np.ones(1, "f"), b=np.ones(3, "f"))
    assert load_inputs(path, model("unk")).keys() == {"a", "b"}
    with pytest.raises(RewriteError, match="input 'b' has N = 3, but input 'a' has 1"):
        load_inputs(path, model("N"))
