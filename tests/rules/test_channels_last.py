"""Random networks as TensorFlow exports them: channels last, with Transposes around each Conv."""

import os
from random import Random

import pytest

from tests.rulekit import run
from tests.rules.test_fold import FOLD, model
from tests.support import ops

NETWORKS = int(os.environ.get("REWRITE_TEST_NETWORKS", 8))
FIRST, LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"

# Each makes `#` from `A` and `B`; all three are [N, 5, 6, 4].
CONV = f"#f = {FIRST}(A) #c = Conv(#f, {{4, 4, 1, 1}}) #l = {LAST}(#c) # = Tanh(#l)"
LAYERS = [
    "# = Add(A, B)",
    "#s = Sum(A, B, {4}) # = Mul(#s, 0.3)",
    "#g = Greater(A, B) # = Where(#g, A, {6, 1})",
    "#e = Softplus(A) #t = Sin(#e) #m = Mul(A, #t) # = Mean(#m, A, B)",
    "# = PRelu(A, {4})",
    "# = Softmax(A)",
    "# = LpNormalization<axis = 1>(A)",
    "#c = CumSum(A, 2) # = Atan(#c)",
    "#a, #b = Split<axis = 3>(A, [1, 3]) #r = Celu(#a) # = Concat<axis = -1>(#b, #r)",
    "#c = Concat<axis = 3>(A, B, A, B, A) # = Slice(#c, [1], [20], [-1], [5])",
    '#p = Pad<mode = "edge">(A, [0, 1, 0, 0, 0, 0, 0, 0]) # = Slice(#p, [0], [5], [1])',
    "#t = Tile(A, [1, 1, 1, 2]) # = Gather<axis = 3>(#t, [7, 0, 2, 1])",
    "#v, #i = TopK(A, [4]) # = GatherElements<axis = 3>(B, #i)",
    "#i = ArgMax<axis = 3>(A) #c = Cast<to = 1>(#i) # = Sub(B, #c)",
    "#q = QuantizeLinear(A, 0.0625, 128u) # = DequantizeLinear(#q, 0.0625, 128u)",
    "#q = QuantizeLinear<axis = 3>(A, {4}) # = DequantizeLinear<axis = -1>(#q, {4})",
    "#m = ReduceMean<keepdims = 0>(A, [1, 2]) #p = MatMul(#m, {4, 4}) #s = Sigmoid(#p)"
    " #r = Reshape(#s, [-1, 1, 1, 4]) # = Mul(A, #r)",
    "#m = ReduceMax(A, [-1]) #s = Sigmoid(#m) # = Mul(A, #s)",
    "#m = ReduceSum<keepdims = 0>(A, [1]) #r = Elu(#m) #u = Unsqueeze(#r, [1]) # = Min(B, #u)",
    "#s = Shape(A) #m = ReduceL1(A, [2]) #e = Expand(#m, #s) # = Concat<axis = 0>(#e)",
    '#r = Resize<mode = "linear">(A, "", [1.0, 2.0, 1.0, 1.0]) # = Slice(#r, [2], [7], [1])',
    '#r = Resize<axes = [2, 1], mode = "linear">(A, "", "", [9, 10])'
    " # = Slice(#r, [2, 1], [7, 7], [1, 2])",
    '#s = Shape<end = 1>(B) #z = Concat<axis = 0>(#s, [5, 3, 4]) #r = Resize(A, "", "", #z)'
    " # = Concat<axis = 2>(#r, #r)",
    "#r = Reshape(A, [-1, 30, 4]) #s = Softmax<axis = 1>(#r) # = Reshape(#s, [-1, 5, 6, 4])",
    "#r = Reshape(A, [-1, 5, 6, 2, 2]) #m = ReduceMax(#r, [4]) #d = Sub(#r, #m)"
    " # = Reshape(#d, [-1, 5, 6, 4])",
]


def network(layers, random):
    """Each layer reads the one before it, and some earlier one."""
    lines = [CONV.replace("A)", "x)").replace("#", "v0")]
    for at, layer in enumerate(layers, 1):
        for mark, name in (("A", f"v{at - 1}"), ("B", f"v{random.randrange(at)}")):
            for before, after in ("(,", "()", " ,", " )"):
                layer = layer.replace(before + mark + after, before + name + after)
        lines.append(layer.replace("#", f"v{at}"))
    end = f"f = {FIRST}(v{len(layers)}) c = Conv(f, {{2, 4, 1, 1}}) y = {LAST}(c)"
    return model(f"float[N,5,6,4] x: {' '.join(lines)} {end}")


def transposes_left(before):
    after, _ = run(before, FOLD)
    assert len(ops(after)) < len(ops(before))
    return ops(after).count("Transpose")


@pytest.mark.parametrize("layer", LAYERS)
def test_transposes_cancel_around_a_layer(layer):
    assert transposes_left(network([CONV, layer], Random(1))) == 2


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_a_network_keeps_transposes_only_at_its_borders(seed):
    random = Random(seed)
    layers = [random.choice([CONV, *random.sample(LAYERS, 2)]) for _ in range(14)]
    assert transposes_left(network(layers, random)) == 2


def test_a_channel_shuffle_keeps_only_its_own_transpose():
    shuffle = """#r = Reshape(A, [-1, 5, 6, 2, 2]) #t = Transpose<perm = [0, 1, 2, 4, 3]>(#r)
    # = Reshape(#t, [-1, 5, 6, 4])"""
    assert transposes_left(network([shuffle], Random(0))) == 3


def test_the_nodes_keep_their_names():
    before = network(["# = Softmax(A)", "# = CumSum(A, 1)"], Random(0))
    for node in before.graph.node:
        node.name = f"{node.output[0]}/{node.op_type}"
    made = {node.op_type: node for node in run(before, FOLD)[0].graph.node}
    assert (made["Softmax"].name, made["CumSum"].name) == ("v1/Softmax", "v2/CumSum")
    assert "v2/CumSum" not in str(made["Softmax"].metadata_props)
