import numpy as np
import pytest

from rewrite.backend import ops
from tests.backend.harness import prepare
from tests.backend.ops.support import check, grid, model_of


@pytest.mark.parametrize(("op", "dtype"), [("Sigmoid", "u1"), ("HardSigmoid", "i1"), ("Log", "i1")])
def test_a_function_of_one_byte_is_looked_up(isa, op, dtype):
    constants = grid("a", 0.07, 99, dtype) | grid("b", 1 / 255, 0) | grid("y", 0.03, 9, dtype)
    text = f"""
        d = DequantizeLinear(q, as, az)  f = {op}(d)  p = QuantizeLinear(f, bs, bz)
        e = DequantizeLinear(p, bs, bz)  m = Mul(d, e)  y = QuantizeLinear(m, ys, yz)"""
    feeds = {"q": np.arange(300).astype(dtype)}
    check(text, feeds, constants, isa=isa)
    (kernel,) = prepare(model_of(text, feeds, constants), feeds, ops.lower, isa=isa).kernels
    assert kernel.loops().endswith("load, lookup, store")
    floats = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, *np.linspace(-12, 12, 96)])
    text = f"q = QuantizeLinear(x, as, az) {text}"
    check(text, {"x": floats}, constants, isa=isa)
    check(text, {"x": floats}, constants, outputs="y e q", isa=isa)
