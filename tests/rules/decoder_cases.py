"""For each rule of `lower/decoders.yaml`: inputs, outputs, nodes, and the work that is left."""

import numpy as np
from onnx import numpy_helper

from tests.support import parse

HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
ROTATION = "Concat(Mul Mul Sub Mul Mul Add Concat)"
ROWS, HEADS = "float[B,S,16]", "float[B,2,S,8]"
CACHES = "float[B,2,P,8] pk, float[B,2,P,8] pv", "float[B,2,?,8] nk, float[B,2,?,8] nv"
WEIGHTS = {"g": (16,), "w": (16, 48), "b": (48,), "cos": (40, 4), "sin": (40, 4), "e": (9, 16)}
CONSTANTS = """<
  int32[1,3] ids = {4, 0, 8}, int32[1,3] mask = {1, 1, 0}, int64[1] first = {2},
  int64[2] rows = {1, -2}, uint8[2,2] codes = {135, 33, 240, 94},
  int4[2,4] nibbles = {135, 33, 240, 94}, int32[1] last = {3}, int32 total = {5},
  int64[2] halves = {4, 4}
>"""

CASES = [
    (
        "lower-simplified-norm",
        (f"{ROWS} x", f"{ROWS} y"),
        "y = SimplifiedLayerNormalization(x, g)",
        "RMSNormalization",
    ),
    (
        "lower-skip-norm",
        (f"{ROWS} x, {ROWS} z", f"{ROWS} y"),
        "y = com.microsoft.SkipLayerNormalization(x, z, g, g, g)",
        "NormaliseTail(Add Add LayerNormalization)",
    ),
    (
        "lower-skip-simplified-norm",
        (f"{ROWS} x, {ROWS} z", f"{ROWS} y, {ROWS} sum"),
        "y, , , sum = com.microsoft.SkipSimplifiedLayerNormalization(x, z, g)",
        "Add, RMSNormalization",
    ),
    (
        "lower-embed-norm",
        ("float[9,16] words", "float[1,3,16] y, int32[1] n"),
        "y, n = com.microsoft.EmbedLayerNormalization(ids, , words, e, , g, g, mask)",
        "Gather, NormaliseTail(Add LayerNormalization)",
    ),
    (
        "lower-own-gelu",
        (f"{ROWS} x", f"{ROWS} y"),
        "y = com.microsoft.FastGelu(x, g)",
        "Elementwise(Add Gelu)",
    ),
    (
        "lower-quick-gelu",
        (f"{ROWS} x", f"{ROWS} y"),
        "y = com.microsoft.QuickGelu(x)",
        "Elementwise(Mul Sigmoid Mul)",
    ),
    (
        "lower-block-gather",
        ("float[2,1] s", "float[2,4] y"),
        "y = com.microsoft.GatherBlockQuantized(codes, rows, s)",
        "Gather, Gather, Elementwise(Cast Sub Mul)",
    ),
    (
        "pack-block-gather",
        ("float[2,1] s", "float[2,4] y"),
        "y = com.microsoft.GatherBlockQuantized(nibbles, rows, s)",
        "Gather, Gather, Elementwise(Cast Sub Mul)",
    ),
    (
        "lower-own-rotary",
        ("float[2,3,16] x", "float[2,3,16] y"),
        "y = com.microsoft.RotaryEmbedding(x, first, cos, sin)",
        ROTATION,
    ),
    (
        "lower-rotary",
        (f"{HEADS} x, float[B,S,4] c, float[B,S,4] s", f"{HEADS} y"),
        "y = RotaryEmbedding<interleaved = 1>(x, c, s)",
        ROTATION,
    ),
    (
        "rotate-by-halves",
        (f"{HEADS} x, float[S,8] c, float[S,8] s", f"{HEADS} y"),
        """l, r = Split<axis = 3>(x, halves)  n = Neg(r)  t = Concat<axis = -1>(n, l)
        p = Mul(x, c)  q = Mul(t, s)  y = Add(p, q)""",
        ROTATION,
    ),
    (
        "widen-attention",
        ("float16[1,2,3,8] q, float16[1,2,8,5] k, float16[1,2,5,8] v", "float16[1,2,3,8] y"),
        "p = MatMul(q, k)  s = Softmax(p)  y = MatMul(s, v)",
        "Cast, Attention(Cast Cast Attention), Cast",
    ),
    (
        "widen-before-view",
        ("float16[B,1] x", "float[B,3] y"),
        "s = Constant<value_ints = [1, 3]>()  t = Expand(x, s) y = Cast<to = 1>(t)",
        "Cast, Expand",
    ),
    (
        "lower-attention-past",
        (f"{HEADS} q, {HEADS} k, {HEADS} v, {CACHES[0]}", f"{HEADS} y, {CACHES[1]}"),
        "y, nk, nv = Attention<is_causal = 1>(q, k, v, , pk, pv)",
        "Concat, Concat, LessOrEqual, Attention",
    ),
    (
        "lower-multi-head-attention",
        (f"{ROWS} q, {ROWS} k, {ROWS} v, {CACHES[0]}", f"{ROWS} y, {CACHES[1]}"),
        "y, nk, nv = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, b, , , pk, pv)",
        "Add, Add, Concat, Add, Concat, Attention",
    ),
    (
        "lower-projecting-attention",
        ("float[1,3,16] x", "float[1,3,16] y"),
        "y = com.microsoft.Attention<num_heads = 2>(x, w, b, mask)",
        "MatMulTail(MatMul Add), Attention",
    ),
    (
        "lower-group-query-attention",
        (
            "float[1,2,48] x, float[1,1,3,8] pk, float[1,1,3,8] pv",
            "float[1,2,32] y, float[1,1,5,8] nk, float[1,1,5,8] nv",
        ),
        """y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 1>(
          x, , , pk, pv, last, total)""",
        "Concat(Where Concat), ScatterND, Concat(Where Concat), ScatterND, Attention",
    ),
    (
        "elementwise-joins-concat",
        (f"{ROWS} x", "float[B,S,32] y"),
        "a = Neg(x)  c = Exp(a)  y = Concat<axis = 2>(c, x)",
        "Concat(Neg Exp Concat)",
    ),
    (
        "operand-joins-attention",
        (f"{HEADS} q, float[S,S] m", f"{HEADS} y"),
        "a = Neg(m)  c = Relu(a)  y = Attention(q, q, q, c)",
        "Attention(Neg Relu Attention)",
    ),
]


def model_of(interface, nodes):
    model = parse(f"{HEADER} m ({interface[0]}) => ({interface[1]}) {CONSTANTS} {{ {nodes} }}")
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weight = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model
