"""Golden cases for the `fold` set: the rule that must fire, a graph, and the ops that are left.

A graph is its inputs, a colon and ONNX text that computes `y`. Among a node's inputs, `2` and
`[0, -1]` are int64 constants, `2.0` and `[1.0, 2.0]` floats, `7u` a uint8, and `{2, 3}` positive
weights of that shape. A fourth item is the opset, if it is not 18.
"""

IMAGE = "float[1,2,4,4] x:"
MATRIX = "float[N,3] x:"
CUBE = "float[2,3,4] x:"
TOKENS = "float[N,L,4] x:"
HEADS = "float[B,2,S,4] q, float[B,2,T,4] k, float[B,2,T,4] v"
SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t)"
WEIGH = "w = Softmax(s) y = MatMul(w, v)"
STATISTICS = "{2}, {2}, {2}, {2}"
PAD = "[0, 0, 1, 0, 0, 0, 1, 1]"
ROTATED = "t = Transpose<perm = [1, 2, 0]>(x)"
BACK = "y = Transpose<perm = [2, 0, 1]>(r)"
CENTRED = "m = ReduceMean(x, [-1]) c = Sub(x, m)"
CURVE = "d = Div(x, 1.4142135) e = Erf(d) a = Add(e, 1.0)"
RELU6 = "a = Add(x, 3.0) g = Clip(a, 0.0, 6.0)"
GRID = "r = DequantizeLinear(x, 0.1, 7u)"
SWAP = "Transpose<perm = [1, 0, 2, 3]>"
SQUARING = """body = b (int64 i, bool on, float[2] v) => (bool again, float[2] next) {
    again = Identity(on) next = Mul(v, v) }"""
STEPS = "float[T,N,3] x:"
NO_STATE = """s = Shape(x) n = Slice(s, [1], [2]) t = Concat<axis = 0>([2], n, [2])
    all = ConstantOfShape(t) h = Slice(all, [1], [2], [0])"""
SIZES = "s = Shape(x) n = Slice(s, [0], [1]) l = Slice(s, [1], [2])"

ACTIVATIONS = [
    ("gelu", f"{MATRIX} {CURVE} p = Mul(x, a) y = Mul(p, 0.5)", "Gelu", 20),
    ("gelu", f"{MATRIX} {CURVE} h = Mul(0.5, a) y = Mul(x, h)", "Gelu", 20),
    (
        "gelu",
        f"{MATRIX} d = Mul(x, 0.70710678) e = Erf(d) a = Add(1.0, e) h = Div(x, 2.0) y = Mul(h, a)",
        "Gelu",
        20,
    ),
    *(
        (
            "gelu-tanh",
            f"{MATRIX} {inner} t = Tanh(i) a = Add(t, 1.0) h = Mul(x, 0.5) y = Mul(h, a)",
            "Gelu",
            20,
        )
        for inner in (
            "c = Pow(x, 3.0) m = Mul(c, 0.044715) s = Add(x, m) i = Mul(s, 0.7978846)",
            "b = Mul(x, 0.044715) c = Mul(b, x) m = Mul(c, x) s = Add(x, m) i = Mul(s, 0.7978846)",
            """b = Mul(x, 0.044715) c = Mul(b, x) s = Add(c, 1.0) m = Mul(x, 0.7978846)
            i = Mul(m, s)""",
            "b = Mul(x, x) c = Mul(b, 0.035677408) s = Add(c, 0.7978846) i = Mul(x, s)",
        )
    ),
    ("hard-sigmoid", f"{MATRIX} {RELU6} y = Div(g, 6.0)", "HardSigmoid"),
    ("hard-sigmoid-gate", f"{MATRIX} {RELU6} p = Mul(x, g) y = Div(p, 6.0)", "HardSwish"),
    ("hard-sigmoid-gate", f"{MATRIX} {RELU6} p = Mul(x, 0.16666667) y = Mul(p, g)", "HardSwish"),
    (
        "hard-sigmoid-clip",
        f"{MATRIX} m = Mul(x, 0.2) a = Add(m, 0.5) y = Clip(a, 0.0, 1.0)",
        "HardSigmoid",
    ),
    ("hard-swish", f"{MATRIX} g = HardSigmoid<alpha = 0.1666667>(x) y = Mul(g, x)", "HardSwish"),
    ("mish", f"{MATRIX} s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "Mish"),
    ("relu-chain", f"{MATRIX} r = Relu(x) y = Relu(r)", "Relu"),
    ("relu-clip", f"{MATRIX} r = Relu(x) y = Clip(r, -1.0, 0.5)", "Clip"),
    ("clip-relu", f"{MATRIX} c = Clip(x, -1.0, 0.5) y = Relu(c)", "Clip"),
    ("clip-chain", f"{MATRIX} c = Clip(x, -1.0, 0.5) y = Clip(c, -0.5, 2.0)", "Clip"),
    ("max-min-clip", f"{MATRIX} m = Max(x, -0.5) y = Min(0.5, m)", "Clip"),
    ("relu-min-clip", f"{MATRIX} r = Relu(x) y = Min(r, 0.5)", "Clip"),
]

ARITHMETIC = [
    ("scale-chain", MATRIX + "m = Mul({3}, x) y = Div(m, 3.0)", "Mul"),
    ("shift-chain", MATRIX + "a = Add(x, {3}) y = Sub(a, 3.0)", "Add"),
    ("add-negated", f"{MATRIX} e = Exp(x) n = Neg(e) y = Add(n, x)", "Exp Sub"),
    ("where-scale", "bool[3] c: w = Where(c, 1.0, -3.0) y = Mul(w, 0.5)", "Where"),
    (
        "batchnorm-scale",
        f"{IMAGE} n = BatchNormalization(x, {STATISTICS}) y = Div(n, {{2, 1, 1}})",
        "BatchNormalization",
    ),
    (
        "batchnorm-shift",
        f"{IMAGE} n = BatchNormalization(x, {STATISTICS}) y = Sub(n, {{2, 1, 1}})",
        "BatchNormalization",
    ),
]

ATTENTION = [
    ("attention", f"{HEADS}: {SCORES} s = Div(p, 2.0) {WEIGH}", "Attention", 23),
    (
        "attention",
        f"{HEADS}, float[B,1,1,T] m: {SCORES} s = Add(p, m) {WEIGH}",
        "Mul Shape Shape Concat Expand Attention",
        23,
    ),
    (
        "attention",
        f"{HEADS}: {SCORES} w = Softmax(p) n = IsNaN(w) z = Where(n, 0.0, w) y = MatMul(z, v)",
        "Attention",
        23,
    ),
    (
        "attention",
        f"{HEADS}: {SCORES} d = Div(p, 6.0) h = Tanh(d) s = Mul(h, 3.0) {WEIGH}",
        "Attention",
        23,
    ),
    (
        "attention-one-head",
        f"""float[B,3,4] q, float[B,5,4] k, float[B,5,2] v, float[B,3,5] m:
        t = Transpose<perm = [0, 2, 1]>(k) p = MatMul(q, t) s = Add(p, m) {WEIGH}""",
        "Mul Unsqueeze Attention",
        23,
    ),
    (
        "softmax-two-masks",
        f"{HEADS}, float[2,S,T] b, float[S,T] m: {SCORES} a = Add(p, b) s = Add(a, m) {WEIGH}",
        "Add Mul Attention",
        23,
    ),
    (
        "softmax-masked-fill",
        f"{HEADS}, bool[S,T] c: {SCORES} s = Where(c, p, -3.4028235e38) {WEIGH}",
        "Where Attention",
        23,
    ),
    (
        "softmax-masked-fill",
        f"""{HEADS}, bool[S,T] c, float[B,1,1,T] m:
        {SCORES} f = Where(c, p, -3.4028235e38) s = Add(f, m) {WEIGH}""",
        "Where Add Mul Attention",
        23,
    ),
    (
        "attention-query-scale",
        f"{HEADS}: s = Mul(q, 0.3) y = Attention<scale = 0.5>(s, k, v)",
        "Attention",
        23,
    ),
    (
        "attention-key-scale",
        f"""{HEADS}: t = Transpose<perm = [0, 1, 3, 2]>(k) u = Mul(t, 0.3) s = MatMul(q, u)
        {WEIGH}""",
        "Attention",
        23,
    ),
    (
        "attention-heads",
        """float[B,S,8] x: h = Reshape(x, [0, 0, 2, 4]) q = Transpose<perm = [0, 2, 1, 3]>(h)
        a = Attention(q, q, q) t = Transpose<perm = [0, 2, 1, 3]>(a) y = Reshape(t, [0, 0, 8])""",
        "Attention",
        23,
    ),
    (
        "attention-shared-heads",
        """float[1,4,3,2] q, float[1,2,3,2] k: u = Unsqueeze(k, [2]) e = Expand(u, [1, 2, 2, 3, 2])
        r = Reshape(e, [1, 4, 3, 2]) y = Attention(q, r, r)""",
        "Attention",
        23,
    ),
    (
        "attention-zero-mask",
        "float[1,1,1,4] q: y = Attention(q, q, q, [[0.0]])",
        "Attention",
        23,
    ),
]

BRANCHES = [
    (
        "if-decided",
        """float[N,3] x: s = Shape(x) n = Gather(s, 1) c = Equal(n, 3) y = If<
        then_branch = t () => (float[N,3] a) { a = Relu(x) },
        else_branch = e () => (float[N,3] b) { b = Neg(x) }>(c)""",
        "Relu",
    ),
    ("where-decided", f"{MATRIX} c = Less(1, 2) r = Relu(x) y = Where(c, r, x)", "Relu"),
    ("where-not", "float[3] x, bool[3] c: n = Not(c) y = Where(n, x, 0.0)", "Where"),
    ("where-same", "float[3] x, bool[3] c: r = Relu(x) y = Where(c, r, r)", "Relu"),
    ("loop-of-constants", f'float[2] x: k = Loop(3, "", {{2}}) <{SQUARING}> y = Add(x, k)', "Add"),
    ("loop-once", f'float[2] x: y = Loop(1, "", x) <{SQUARING}>', "Mul"),
    ("loop-once", f'float[2] x: l = Loop(0, "", x) <{SQUARING}> y = Neg(l)', "Neg"),
    (
        "optional-has-element",
        f"""{MATRIX} o = Optional<type = float[3]>() h = OptionalHasElement(o) r = Relu(x)
        y = Where(h, x, r)""",
        "Relu",
    ),
    ("optional-element", f"{MATRIX} e = OptionalGetElement(x) y = Relu(e)", "Relu"),
]

BROADCASTS = [
    ("expand-nothing", f"{MATRIX} r = Relu(x) y = Expand(r, [1, 3])", "Relu"),
    ("expand-nothing", f"{MATRIX} r = Relu(x) y = Tile(r, [1, 1])", "Relu"),
    (
        "expand-operand",
        "float[N,3] x, float[3] b: s = Shape(x) e = Expand(b, s) y = Sub(e, x)",
        "Sub",
    ),
    (
        "expand-where",
        "float[N,3] x, bool[3] c: s = Shape(x) e = Expand(c, s) y = Where(e, x, 0.0)",
        "Where",
    ),
    ("fill-operand", f"{MATRIX} s = Shape(x) f = ConstantOfShape(s) y = Sub(f, x)", "Sub"),
    (
        "fill-where",
        "float[N,3] x, bool[3] c: s = Shape(x) f = ConstantOfShape(s) y = Where(c, f, x)",
        "Where",
    ),
    ("expand-chain", "float[3] x: e = Expand(x, [2, 3]) y = Expand(e, [4, 2, 3])", "Expand"),
]

CASTS = [
    ("cast-like", "float[3] x, double[1] d: y = CastLike(x, d)", "Cast"),
    ("cast-same-type", f"{MATRIX} r = Relu(x) y = Cast<to = 1>(r)", "Relu"),
    ("cast-chain", "uint8[3] x: c = Cast<to = 6>(x) y = Cast<to = 1>(c)", "Cast"),
]

CONCATS = [
    ("concat-chain", f"{MATRIX} c = Concat<axis = 1>(x, x) y = Concat<axis = -1>(x, c)", "Concat"),
    (
        "concat-empty",
        "float[3] x: r = Relu(x) e = Slice(x, [0], [0]) y = Concat<axis = 0>(e, r)",
        "Relu",
    ),
    (
        "concat-of-split",
        f"{MATRIX} r = Relu(x) a, b = Split<axis = 1>(r, [1, 2]) y = Concat<axis = 1>(a, b)",
        "Relu",
    ),
    (
        "concat-of-slices",
        f"""{TOKENS} a = Slice(x, [0], [1], [2]) b = Slice(x, [1], [3], [2])
        y = Concat<axis = 2>(a, b)""",
        "Slice",
    ),
    (
        "concat-of-gathers",
        "float[4] x: a = Gather(x, [2]) b = Gather(x, [0]) y = Concat<axis = 0>(a, b)",
        "Gather",
    ),
    (
        "where-joined-sizes",
        """float[N] x, float[1,3] z: s = Shape(x) j = Concat<axis = 0>(s, [-1])
        c = Equal(j, -1) w = Where(c, [1, 1], j) y = Expand(z, w)""",
        "Shape Concat Expand",
    ),
    (
        "stack-reshaped",
        f"""{CUBE} r = Relu(x) a = Unsqueeze(x, [1]) b = Unsqueeze(r, [1])
        c = Concat<axis = 1>(a, b) y = Reshape(c, [2, 6, 4])""",
        "Relu Concat",
    ),
]

CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, {2, 2, 3, 3}, {2})"
TRANSPOSED = "c = ConvTranspose<group = 2>(x, {2, 1, 2, 2})"
CONVOLUTIONS = [
    ("conv-batchnorm", f"{IMAGE} {CONV} y = BatchNormalization(c, {STATISTICS})", "Conv"),
    ("conv-batchnorm", f"{IMAGE} {CONV} y = BatchNormalization(c, {STATISTICS})", "Conv", 7),
    ("conv-scale", f"{IMAGE} {CONV} y = Div(c, {{2, 1, 1}})", "Conv"),
    ("conv-shift", f"{IMAGE} {CONV} y = Sub(c, {{1, 2, 1, 1}})", "Conv"),
    ("conv-zero-bias", IMAGE + "y = Conv(x, {2, 2, 1, 1}, [0.0, 0.0])", "Conv"),
    ("scale-conv", IMAGE + "s = Mul(x, {2, 1, 1}) y = Conv<group = 2>(s, {4, 1, 2, 2})", "Conv"),
    ("shift-conv", IMAGE + "s = Sub(x, {2, 1, 1}) y = Conv<group = 2>(s, {4, 1, 2, 2})", "Conv"),
    (
        "batchnorm-conv",
        f"{IMAGE} n = BatchNormalization(x, {STATISTICS}) y = Conv(n, {{3, 2, 2, 2}})",
        "Conv",
    ),
    (
        "conv-transpose-batchnorm",
        f"{IMAGE} {TRANSPOSED} y = BatchNormalization(c, {STATISTICS})",
        "ConvTranspose",
    ),
    ("conv-transpose-scale", f"{IMAGE} {TRANSPOSED} y = Mul(c, {{2, 1, 1}})", "ConvTranspose"),
    ("conv-transpose-shift", f"{IMAGE} {TRANSPOSED} y = Add(c, {{2, 1, 1}})", "ConvTranspose"),
    (
        "scale-conv-transpose",
        IMAGE + "s = Div(x, {2, 1, 1}) y = ConvTranspose(s, {2, 3, 2, 2})",
        "ConvTranspose",
    ),
]

GATHERS = [
    ("gather-everything", "float[1,3] x: y = Gather(x, 0)", "Reshape"),
    ("gather-reshaped", "float[4] x: g = Gather(x, 2) y = Unsqueeze(g, [0])", "Gather"),
    ("gather-chain", "float[4] x: g = Gather(x, [3, 1, 0]) y = Gather(g, [-2])", "Gather"),
    (
        "gather-from-concat",
        "float[2] x, float[3] z: c = Concat<axis = 0>(x, z) y = Gather(c, 3)",
        "Gather",
    ),
    (
        "gather-joined-sizes",
        "int64[1] n: c = Concat<axis = 0>([4, 5], n) y = Gather(c, [2, 0])",
        "Concat",
    ),
    ("gather-nd-everything", f"{CUBE} g = GatherND(x, [[0], [-1]]) y = Relu(g)", "Relu"),
    (
        "gather-elements-everything",
        "float[2,2] x: g = GatherElements<axis = 1>(x, [[0, 1], [0, -1]]) y = Relu(g)",
        "Relu",
    ),
    (
        "scatter-everything",
        "float[1,2,3] x, float[2,3] u: y = ScatterND(x, [[0, 0], [0, 1]], u)",
        "Reshape",
    ),
    (
        "scatter-everything",
        'float[2,2] x: y = ScatterElements<reduction = "mul">(x, [[0, 0], [1, 1]], {2, 2})',
        "Mul",
    ),
]

NEUTRAL = [
    (name, f"{IMAGE} r = Relu(x) {body}", "Relu")
    for name, body in [
        ("identity", "y = Identity(r)"),
        ("dropout", "y, mask = Dropout(r, 0.5)"),
        ("add-zero", "y = Sub(r, 0.0)"),
        ("times-one", "y = Mul([1.0], r)"),
        ("single-operand", "y = Sum(r)"),
        ("double-negation", "n = Neg(r) y = Neg(n)"),
        ("pool-of-one", "y = MaxPool<kernel_shape = [1, 1]>(r)"),
        ("reduce-nothing", "y = ReduceMean(r, [0])"),
        ("resize-nothing", 'y = Resize(r, "", [1.0, 1.0, 1.0, 1.0])'),
        ("pad-nothing", "y = Pad(r, [0, 0, 0, 0, 0, 0, 0, 0])"),
        ("reshape-same-shape", "y = Reshape(r, [0, 2, -1, 4])"),
        ("slice-everything", "y = Slice(r, [0], [9], [2])"),
        ("split-single", "y = Split<axis = 1>(r, [2])"),
        ("transpose-nothing", "y = Transpose<perm = [0, 1, 2, 3]>(r)"),
    ]
] + [("logical-neutral", "bool[3] x: n = Not(x) c = Less(1, 2) y = And(n, c)", "Not")]

NORMALISATION = [
    *(
        (
            "layer-norm",
            f"""{TOKENS} {CENTRED} {spread} e = Add(v, 0.01) {divide} g = Mul(n, {{4}})
            y = Add(g, {{4}})""",
            "LayerNormalization",
        )
        for spread, divide in [
            ("p = Pow(c, 2.0) v = ReduceMean(p, [-1])", "r = Sqrt(e) n = Div(c, r)"),
            ("p = Mul(c, c) v = ReduceMean(p, [2])", "r = Sqrt(e) i = Reciprocal(r) n = Mul(i, c)"),
            (
                "d = Sub(x, m) p = Pow(d, 2) v = ReduceMean(p, [-1])",
                "i = Pow(e, -0.5) n = Mul(c, i)",
            ),
        ]
    ),
    (
        "layer-norm-moments",
        f"""{TOKENS} {CENTRED} p = Mul(c, c) v = ReduceMean(p, [-1]) e = Add(v, 0.01) r = Sqrt(e)
        i = Reciprocal(r) k = Mul(i, {{4}}) a = Mul(x, k) b = Mul(m, k) d = Sub({{4}}, b)
        y = Add(a, d)""",
        "LayerNormalization",
    ),
    (
        "rms-norm",
        f"""{TOKENS} p = Pow(x, 2.0) v = ReduceMean(p, [-1]) e = Add(v, 0.01) r = Sqrt(e)
        i = Div(1.0, r) y = Mul(x, i)""",
        "RMSNormalization",
        23,
    ),
    (
        "layer-norm-scale",
        TOKENS + "n = LayerNormalization(x, {4}, {4}) y = Mul(n, {1, 1, 4})",
        "LayerNormalization",
    ),
    (
        "layer-norm-shift",
        TOKENS + "n = LayerNormalization(x, {4}) y = Add(n, 2.0)",
        "LayerNormalization",
    ),
    (
        "rms-norm-scale",
        TOKENS + "n = RMSNormalization(x, {4}) y = Mul({4}, n)",
        "RMSNormalization",
        23,
    ),
    (
        "norm-weights",
        "float[N,2] x, float[2] g: n = LayerNormalization(x, [1.0, 1.0]) y = Mul(n, g)",
        "LayerNormalization",
    ),
    (
        "layer-norm-bias",
        "float[N,3] x, float[3] g, float[3] b: n = LayerNormalization(x, g) y = Add(b, n)",
        "LayerNormalization",
    ),
    (
        "group-norm",
        """float[N,4,L] x: g = Reshape(x, [0, 2, -1]) n = InstanceNormalization(g, {2}, {2})
        s = Shape(x) y = Reshape(n, s)""",
        "GroupNormalization",
        21,
    ),
    *(
        (
            name,
            f"{IMAGE} n = InstanceNormalization(x, {{2}}, {{2}}) y = {op}(n, {{2, 1, 1}})",
            "InstanceNormalization",
        )
        for name, op in [("channel-norm-scale", "Div"), ("channel-norm-shift", "Sub")]
    ),
]

PADDING = [
    (
        "pad-conv",
        f"{IMAGE} p = Pad(x, {PAD}) y = Conv<pads = [1, 0, 0, 1]>(p, {{2, 2, 3, 3}})",
        "Conv",
    ),
    ("pad-conv", f"{IMAGE} p = Pad<pads = {PAD}>(x) y = Conv(p, {{2, 2, 3, 3}})", "Conv", 10),
    (
        "pad-transpose-conv",
        """float[N,5,4,2] x: p = Pad(x, [0, 1, 2, 0, 0, 0, 1, 0])
        t = Transpose<perm = [0, 3, 1, 2]>(p) y = Conv<pads = [1, 0, 0, 1]>(t, {3, 2, 3, 3})""",
        "Transpose Conv",
    ),
    ("pad-all-axes", IMAGE + 'p = Pad(x, [1, 2], "", [-1]) y = Conv(p, {2, 2, 3, 3})', "Conv"),
    ("pad-chain", f"{IMAGE} p = Pad(x, {PAD}, 2.0) y = Pad(p, {PAD}, 2.0)", "Pad"),
    (
        "pad-quantized-conv",
        f"""{IMAGE} p = Pad(x, {PAD}) q = QuantizeLinear(p, 0.1, 7u)
        d = DequantizeLinear(q, 0.1, 7u)
        y = Conv(d, {{2, 2, 3, 3}})""",
        "QuantizeLinear DequantizeLinear Conv",
    ),
    (
        "pad-zero-point-conv",
        f"""uint8[1,2,4,4] x: p = Pad(x, {PAD}, 7u) d = DequantizeLinear(p, 0.1, 7u)
        y = Conv(d, {{2, 2, 3, 3}})""",
        "DequantizeLinear Conv",
    ),
    (
        "pad-conv-integer",
        f"uint8[1,2,4,4] x, uint8[2,2,2,2] w: p = Pad(x, {PAD}, 7u) y = ConvInteger(p, w, 7u)",
        "ConvInteger",
    ),
    (
        "pad-qlinear-conv",
        f"""uint8[1,2,4,4] x, uint8[2,2,2,2] w: p = Pad(x, {PAD}, 7u)
        y = QLinearConv(p, 0.1, 7u, w, 0.01, 128u, 1.0, 128u)""",
        "QLinearConv",
    ),
    (
        "pad-average-pool",
        f"{IMAGE} p = Pad(x, {PAD}) y = AveragePool<kernel_shape = [2, 2]>(p)",
        "AveragePool",
    ),
    (
        "pad-max-pool",
        f"{IMAGE} r = Relu(x) p = Pad(r, {PAD}) y = MaxPool<kernel_shape = [2, 2]>(p)",
        "Relu MaxPool",
    ),
    (
        "pads-of-pytorch",
        """float[N] x, float[2,2] z: n = Shape(x) c = Concat<axis = 0>([1], n, [0, 2])
        r = Reshape(c, [-1, 2]) s = Slice(r, [-1], [-9223372036854775807], [0], [-1])
        t = Transpose<perm = [1, 0]>(s) p = Reshape(t, [-1]) y = Pad(z, p)""",
        "Shape Concat Pad",
    ),
    (
        "conv-crop",
        f"""{IMAGE} c = Conv<pads = [2, 2, 2, 2]>(x, {{3, 2, 3, 3}})
        y = Slice(c, [1, 0], [6, -2], [2, 3])""",
        "Conv",
    ),
]

LINEAR = "p = MatMul(x, {4, 4}) a = Add(p, {4})"
GEMM = "g = Gemm<alpha = 2.0, beta = 0.5, transB = 1>(x, {2, 3}, {2})"
PRODUCTS = [
    ("matmul-to-gemm", MATRIX + "p = MatMul(x, {3, 2}) y = Sub(p, {2})", "Gemm"),
    (
        "gemm-between-reshapes",
        f"""{TOKENS} {SIZES} r = Reshape(x, [-1, 4]) g = Gemm(r, {{4, 2}}, {{2}})
        c = Concat<axis = 0>(n, l, [2]) y = Reshape(g, c)""",
        "MatMul Add",
    ),
    (
        "matmul-batchnorm",
        f"{MATRIX} p = MatMul(x, {{3, 2}}) y = BatchNormalization(p, {STATISTICS})",
        "Gemm",
    ),
    ("matmul-scale", f"{TOKENS} {LINEAR} y = Div(a, {{4}})", "MatMul Add"),
    (
        "scale-before-reshape",
        f"{TOKENS} {LINEAR} r = Reshape(a, [0, 0, 2, 2]) y = Mul(r, 0.5)",
        "MatMul Add Reshape",
    ),
    (
        "scale-before-scores",
        f"""float[N,L,4] x, float[N,2,2,L] k: {LINEAR} r = Reshape(a, [0, 0, 2, 2])
        q = Transpose<perm = [0, 2, 1, 3]>(r) s = MatMul(q, k) y = Div(s, 8.0)""",
        "MatMul Add Reshape Transpose MatMul",
    ),
    ("gemm-batchnorm", f"{MATRIX} {GEMM} y = BatchNormalization(g, {STATISTICS})", "Gemm"),
    ("gemm-scale", f"{MATRIX} {GEMM} y = Mul(g, {{2}})", "Gemm"),
    ("gemm-shift", f"{MATRIX} {GEMM} y = Sub(g, {{2}})", "Gemm"),
    ("gemm-transposed", MATRIX + "t = Transpose(x) y = Gemm<transA = 1>(t, {3, 2})", "Gemm"),
    ("matmul-transposed", f"{MATRIX} t = Transpose(x) y = MatMul(x, t)", "Gemm"),
    (
        "transpose-into-weights",
        """float[N,2,3,4] x: t = Transpose<perm = [0, 2, 3, 1]>(x) r = Reshape(t, [-1, 24])
        p = MatMul(r, {24, 2}) y = Add(p, {2})""",
        "Flatten Gemm",
    ),
    ("scale-product", TOKENS + "s = Div(x, {4}) y = MatMul(s, {4, 2})", "MatMul"),
    ("scale-product", MATRIX + "s = Mul(x, {3}) y = Gemm<transB = 1>(s, {2, 3})", "Gemm"),
    (
        "shift-matmul",
        TOKENS + "s = Sub(x, {4}) p = MatMul(s, {4, 2}) y = Add(p, {2})",
        "MatMul Add",
    ),
    ("shift-gemm", MATRIX + "s = Add(x, {3}) y = Gemm<alpha = 2.0, transB = 1>(s, {2, 3})", "Gemm"),
    (
        "batchnorm-product",
        f"float[N,2] x: n = BatchNormalization(x, {STATISTICS}) y = Gemm(n, {{2, 3}}, {{3}})",
        "Gemm",
    ),
    (
        "matmul-transpose-batchnorm",
        f"""{TOKENS} p = MatMul(x, {{4, 2}}) t = Transpose<perm = [0, 2, 1]>(p)
        y = BatchNormalization(t, {STATISTICS})""",
        "MatMul Add Transpose",
    ),
    (
        "batchnorm-transpose-matmul",
        f"""{IMAGE} n = BatchNormalization(x, {STATISTICS}) t = Transpose<perm = [0, 2, 3, 1]>(n)
        p = MatMul(t, {{2, 3}}) y = Add(p, {{3}})""",
        "Transpose MatMul Add",
    ),
    (
        "projections-to-gemm",
        f"""{CUBE} p = MatMul(x, {{4, 4}}) a = Add(p, {{4}}) q = Reshape(a, [2, 3, 2, 2])
        o = MatMul(x, {{4, 4}}) b = Add(o, {{4}}) k = Reshape(b, [2, 3, 2, 2])
        s = Mul(q, 0.5) y = Sub(s, k)""",
        "Reshape Gemm Reshape Gemm Reshape Sub",
    ),
]

QUANTIZATION = [
    (
        "requantize-same",
        f"uint8[2,3] x: {GRID} q = QuantizeLinear(r, 0.1, 7u) y = Cast<to = 6>(q)",
        "Cast",
    ),
    (
        "requantize-moved",
        f"uint8[2,3] x: {GRID} t = Transpose(r) y = QuantizeLinear(t, 0.1, 7u)",
        "Transpose",
    ),
]

RESHAPES = [
    ("reshape-chain", f"{CUBE} f = Flatten(x) y = Unsqueeze(f, [0])", "Reshape"),
    (
        "reshape-overrides",
        f"""{TOKENS} {SIZES} f = Flatten(x) c = Concat<axis = 0>(l, n, [4])
        y = Reshape<allowzero = 1>(f, c)""",
        "Shape Slice Slice Concat Reshape",
    ),
    (
        "reshape-around-unary",
        f"{CUBE} f = Flatten(x) r = Relu(f) y = Reshape(r, [2, 3, 4])",
        "Relu",
    ),
    (
        "reshape-constant-shape",
        f"{TOKENS} {SIZES} c = Concat<axis = 0>(n, l, [2, 2]) y = Reshape(x, c)",
        "Reshape",
    ),
    (
        "squeeze-undone",
        f"{TOKENS} r = Squeeze(x) u = Unsqueeze(r, [1]) y = Squeeze(u, [1])",
        "Squeeze",
    ),
    ("unsqueeze-chain", f"{TOKENS} u = Unsqueeze(x, [0]) y = Unsqueeze(u, [-1])", "Unsqueeze"),
    ("squeeze-chain", "float[1,N,L,1] x: s = Squeeze(x, [0]) y = Squeeze(s, [-1])", "Squeeze"),
    ("reduce-reshaped", f"{IMAGE} m = ReduceMean(x, [2, 3]) y = Flatten(m)", "ReduceMean"),
]

SEQUENCES = [
    (
        "sequence-part",
        f"""{TOKENS} s = SplitToSequence<axis = 2>(x, 2) a = SequenceAt(s, 0) b = SequenceAt(s, 1)
        y = Mul(a, b)""",
        "Split Mul",
    ),
    (
        "sequence-part",
        f"{CUBE} s = SplitToSequence<keepdims = 0>(x) y = SequenceAt(s, 1)",
        "Gather",
    ),
    (
        "sequence-item",
        f"{CUBE} r = Relu(x) s = SequenceConstruct(x, r) y = SequenceAt(s, -1)",
        "Relu",
    ),
    (
        "sequence-concat",
        f"{CUBE} s = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 1>(s)",
        "Concat",
    ),
    (
        "sequence-part",
        f"{TOKENS} s = SplitToSequence<axis = 2>(x, 3) y = SequenceAt(s, -1)",
        "Slice",
    ),
    (
        "sequence-stack",
        f"""{TOKENS} r = Relu(x) s = SequenceConstruct(x, r)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(s)""",
        "Relu Unsqueeze Unsqueeze Concat",
    ),
    (
        "sequence-split",
        f"{TOKENS} s = SplitToSequence<axis = 2>(x, 2) y = ConcatFromSequence<axis = 0>(s)",
        "Split Concat",
    ),
    (
        "sequence-rejoined",
        f"""{TOKENS} s = SplitToSequence<axis = 1, keepdims = 0>(x)
        j = ConcatFromSequence<axis = -2, new_axis = 1>(s) y = Relu(j)""",
        "Relu",
    ),
    (
        "sequence-insert",
        f"""{MATRIX} r = Relu(x) e = SequenceEmpty() s = SequenceInsert(e, x)
        t = SequenceInsert(s, r, 0) y = ConcatFromSequence<axis = 1>(t)""",
        "Relu Concat",
    ),
    (
        "sequence-erase",
        f"""{CUBE} r = Relu(x) s = SequenceConstruct(x, r) t = SequenceErase(s, 0)
        y = SequenceAt(t, 0)""",
        "Relu",
    ),
    (
        "sequence-length",
        f"{CUBE} s = SequenceConstruct(x, x) n = SequenceLength(s) y = Gather<axis = 1>(x, n)",
        "Gather",
    ),
]

SHAPES = [
    ("shape-from-earliest", f"{TOKENS} r = Relu(x) y = Shape(r)", "Shape"),
    ("shape-part-from-earliest", TOKENS + "p = MatMul(x, {4, 2}) y = Shape<end = 2>(p)", "Shape"),
    (
        "size-from-earliest",
        f"{TOKENS} {ROTATED} s = Shape(t) y = Gather(s, 0)",
        "Shape Gather",
    ),
]

SLICES = [
    (
        "slice-other-axes",
        f"{TOKENS} s = Slice(x, [1], [-1], [1]) y = Slice(s, [-2], [9], [0])",
        "Slice",
    ),
    (
        "slice-same-axis",
        "float[9,5] x: s = Slice(x, [1, 1], [-1, 5], [0, 1], [2, 1]) y = Slice(s, [-3], [9], [0])",
        "Slice",
    ),
    (
        "slice-dynamic-axis",
        f"{MATRIX} s = Slice(x, [1], [99], [0]) y = Slice(s, [1], [5], [0])",
        "Slice",
    ),
    (
        "slices-to-split",
        f"{TOKENS} a = Slice(x, [0], [2], [2]) b = Slice(x, [2], [99], [2]) y = Sub(b, a)",
        "Split Sub",
    ),
    (
        "three-slices-to-split",
        f"""{MATRIX} a = Slice(x, [0], [1], [1]) b = Slice(x, [1], [2], [1])
        c = Slice(x, [2], [3], [1])
        y = Max(a, b, c)""",
        "Split Max",
    ),
    (
        "slice-from-concat",
        f"{MATRIX} r = Relu(x) c = Concat<axis = 1>(x, r) y = Slice(c, [-3], [9], [1])",
        "Relu",
    ),
    (
        "split-of-concat",
        f"""{MATRIX} r = Relu(x) c = Concat<axis = 1>(x, r) a, b = Split<axis = 1>(c, [3, 3])
        y = Sub(a, b)""",
        "Relu Sub",
    ),
    (
        "all-slices-to-split",
        f"""{TOKENS} a = Slice(x, [-1], [9], [2]) b = Slice(x, [0], [1], [-1])
        c = Slice(x, [2], [3], [2]) d = Slice(x, [1], [-2], [2])
        y = Concat<axis = 0>(a, b, c, d)""",
        "Split Concat",
    ),
    (
        "flip-chain",
        f"""{CUBE} a = Slice(x, [-1, 9], [-9, -9], [0, 2], [-1, -1])
        y = Slice(a, [3, -1], [-5, -4], [-1, 1], [-1, -1])""",
        "Slice",
    ),
]

TRANSPOSES = [
    ("transpose-chain", f"{CUBE} {ROTATED} y = Transpose(t)", "Transpose"),
    (
        "transpose-reshaped",
        "float[N,3,1,1] x: t = Transpose<perm = [0, 2, 3, 1]>(x) y = Squeeze(t, [1, 2])",
        "Reshape",
    ),
    (
        "transpose-between-reshapes",
        """float[2,2,3,4] x: f = Reshape(x, [-1, 3, 4]) t = Transpose<perm = [0, 2, 1]>(f)
        y = Reshape(t, [2, 2, 4, 3])""",
        "Transpose",
    ),
    *(
        (
            f"transpose-past-{name}",
            f"{CUBE} {ROTATED} {body} s = Sin(u) r = Cos(s) {BACK}",
            f"{ops} Sin Cos",
        )
        for name, body, ops in [
            ("unary", "u = LeakyRelu<alpha = 0.3>(t)", "LeakyRelu"),
            ("clip", "u = Clip(t, 0.0, 0.5)", "Clip"),
            ("gate", "g = Sigmoid(t) u = Mul(t, g)", "Sigmoid Mul"),
            ("gelu", "d = Div(t, 1.4) e = Erf(d) a = Add(e, 1.0) u = Mul(t, a)", "Div Erf Add Mul"),
            ("constant", "u = Sub({4, 1}, t)", "Sub"),
            ("binary", "e = Exp(x) f = Transpose<perm = [1, 2, 0]>(e) u = Sub(t, f)", "Exp Sub"),
            ("concat", "u = Concat<axis = -1>(t, t)", "Concat"),
            ("pad", "u = Pad(t, [1, 0, 0, 0, 2, 0])", "Pad"),
            ("slice", "u = Slice(t, [1], [3], [1])", "Slice"),
            ("reduce", "u = ReduceSum(t, [1])", "ReduceSum"),
        ]
    ),
    (
        "transpose-past-resize",
        f"""{IMAGE} t = Transpose<perm = [0, 2, 3, 1]>(x) r = Resize(t, "", [1.0, 2.0, 3.0, 1.0])
        y = Transpose<perm = [0, 3, 1, 2]>(r)""",
        "Resize",
    ),
    ("transpose-around-softmax", f"{CUBE} {ROTATED} r = Softmax(t) {BACK}", "Softmax"),
    ("transpose-around-unary", f"{CUBE} {ROTATED} e = Exp(t) r = Add(t, e) {BACK}", "Exp Add"),
    (
        "transpose-around-binary",
        f"float[2,3,4] x, float[3,4,2] z: {ROTATED} r = Sub(z, t) {BACK}",
        "Transpose Sub",
    ),
    (
        "transpose-around-unsqueeze",
        f"{CUBE} {ROTATED} u = Unsqueeze(t, [1]) y = Transpose<perm = [3, 0, 1, 2]>(u)",
        "Reshape",
    ),
    (
        "transpose-around-squeeze",
        f"float[2,1,4] x: {ROTATED} s = Squeeze(t, [0]) y = Transpose(s)",
        "Reshape",
    ),
    (
        "transpose-between-computed-reshapes",
        """float[B,2,M,3] x: b = Shape<end = 2>(x) m = Shape<start = 2, end = 3>(x)
        s = Concat<axis = 0>([-1], m, [3]) t = Concat<axis = 0>(b, [3], m)
        f = Reshape(x, s) u = Transpose<perm = [0, 2, 1]>(f) y = Reshape(u, t)""",
        "Transpose",
    ),
    (
        "transposes-cancel-after",
        f"{CUBE} {ROTATED} v, i = TopK<axis = 1>(t, [2]) r = CumSum(v, 0) {BACK}",
        "TopK CumSum",
    ),
    (
        "transposes-cancel-before",
        f"{CUBE} t = Transpose(x) r = Reshape(t, [4, 6]) s = Tile(r, [2, 1]) y = Transpose(s)",
        "Transpose Reshape Tile",
    ),
]

BLOCKS = [
    *(
        (
            name,
            f"float[N,{given}] x: s = Reshape(x, {six}) t = Transpose<perm = {perm}>(s) {rest}",
            left,
        )
        for name, given, six, perm, rest, left in [
            (
                "depth-to-space",
                "18,2,1",
                [-1, 3, 3, 2, 2, 1],
                [0, 3, 4, 1, 5, 2],
                "y = Reshape(t, [-1, 2, 6, 3])",
                "DepthToSpace",
            ),
            (
                "space-to-depth",
                "2,4,6",
                [-1, 2, 2, 2, 3, 2],
                [0, 3, 5, 1, 2, 4],
                "y = Reshape(t, [-1, 8, 2, 3])",
                "SpaceToDepth",
            ),
            (
                "unshuffle-conv",
                "2,4,6",
                [-1, 2, 2, 2, 3, 2],
                [0, 1, 3, 5, 2, 4],
                "d = Reshape(t, [-1, 8, 2, 3]) y = Conv(d, {3, 8, 2, 2})",
                "Conv",
            ),
        ]
    ),
    (
        "blocks-undone",
        f"""{IMAGE} s = SpaceToDepth<blocksize = 2>(x) d = DepthToSpace<blocksize = 2>(s)
        y = Relu(d)""",
        "Relu",
    ),
    (
        "slices-to-depth",
        IMAGE
        + "".join(f"p{i} = Slice(x, {[i % 2, i // 2]}, [4, 9], [3, 2], [2, 2])" for i in range(4))
        + " y = Concat<axis = 1>(p0, p1, p2, p3)",
        "SpaceToDepth",
    ),
    (
        "space-to-depth-conv",
        IMAGE + "s = SpaceToDepth<blocksize = 2>(x) y = Conv<pads = [1, 0, 0, 1]>(s, {3, 8, 2, 1})",
        "Conv",
    ),
    (
        "space-to-batch-conv",
        f"""float[2,2,5,5] x: p = Pad(x, [0, 0, 3, 3, 0, 0, 4, 4]) a = {SWAP}(p)
        s = SpaceToDepth<blocksize = 3>(a) b = {SWAP}(s)
        c = Conv<group = 2>(b, {{2, 1, 3, 3}}, {{2}})
        e = {SWAP}(c) d = DepthToSpace<blocksize = 3>(e) f = {SWAP}(d)
        y = Slice(f, [0, 0], [5, 5], [2, 3])""",
        "Conv",
    ),
]

EINSUM = [
    (f"einsum-{name}", f'{inputs} y = Einsum<equation = "{equation}">({operands})', left)
    for name, inputs, equation, operands, left in [
        ("transpose", TOKENS, "...ij -> ...ji", "x", "Transpose"),
        ("transpose", MATRIX, "ba", "x", "Transpose"),
        ("sum", TOKENS, "ijk->j", "x", "ReduceSum"),
        ("mul", TOKENS, "blc,c->blc", "x, {4}", "Mul"),
        ("matmul", TOKENS, "...i,oi->...o", "x, {2, 4}", "MatMul"),
        ("matmul", TOKENS, "io,bli->blo", "{4, 2}, x", "MatMul"),
        ("matmul", TOKENS, "bli,i", "x, {4}", "MatMul"),
        ("matmul", CUBE, "oc,bcl->bol", "{5, 3}, x", "MatMul"),
        ("matmul", MATRIX, "ik,jk->ij", "x, x", "Gemm"),
        (
            "matmul",
            f"{HEADS}: t = Transpose<perm = [0, 2, 1, 3]>(k)",
            "bhid,bjhd->bhij",
            "q, t",
            "Transpose MatMul",
        ),
    ]
]

RECURRENT = [
    *(
        (
            "recurrent-zero-state",
            f"""{STEPS} {NO_STATE}
            y = {op}<hidden_size = 2>(x, {{1, {n}, 3}}, {{1, {n}, 2}}, "", "", h)""",
            op,
        )
        for op, n in [("RNN", 2), ("GRU", 6)]
    ),
    (
        "recurrent-zero-bias",
        STEPS + "a, y = RNN<hidden_size = 1>(x, {1, 1, 3}, {1, 1, 1}, [[0.0, 0.0]])",
        "RNN",
    ),
    (
        "lstm-zero-cell",
        f"""{STEPS} {NO_STATE}
        a, b, y = LSTM<hidden_size = 2>(x, {{1, 8, 3}}, {{1, 8, 2}}, "", "", "", h, {{1, 6}})""",
        "LSTM",
    ),
    (
        "lstm-zero-peepholes",
        f"""{STEPS} p = Expand(0.0, [1, 6])
        y = LSTM<hidden_size = 2>(x, {{1, 8, 3}}, {{1, 8, 2}}, "", "", "", "", p)""",
        "LSTM",
    ),
]

REDUCTIONS = [
    ("reduce-sum-square", f"{TOKENS} p = Mul(x, x) y = ReduceSum(p)", "ReduceSumSquare"),
    ("reduce-l2", f"{TOKENS} s = ReduceSumSquare(x, [0, 2]) y = Pow(s, 0.5)", "ReduceL2"),
    ("reduce-l1", f"{TOKENS} a = Abs(x) y = ReduceSum<keepdims = 0>(a, [1])", "ReduceL1"),
    ("reduce-log-sum", f"{TOKENS} e = Exp(x) s = ReduceSum(e, [1]) y = Log(s)", "ReduceLogSumExp"),
    ("reduce-mean", f"{CUBE} s = ReduceSum(x, [1, 2]) y = Div(s, 12.0)", "ReduceMean"),
    (
        "reduce-chain",
        f"{TOKENS} m = ReduceMax<keepdims = 0>(x, [1]) y = ReduceMax<keepdims = 0>(m, [1])",
        "ReduceMax",
    ),
    (
        "softmax",
        f"""{TOKENS} m = ReduceMax(x, [1]) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, [1])
        y = Div(e, s)""",
        "Softmax",
    ),
    ("log-softmax", f"{TOKENS} s = ReduceLogSumExp(x, [-1]) y = Sub(x, s)", "LogSoftmax"),
    ("exp-of-log-softmax", f"{TOKENS} s = LogSoftmax<axis = 1>(x) y = Exp(s)", "Softmax"),
]

CASES = [
    *(*ACTIVATIONS, *ARITHMETIC, *ATTENTION, *BRANCHES, *BROADCASTS, *CASTS, *CONCATS),
    *(*CONVOLUTIONS, *GATHERS, *NEUTRAL, *NORMALISATION, *PADDING, *PRODUCTS, *QUANTIZATION),
    *(*RESHAPES, *SEQUENCES, *SHAPES, *SLICES, *TRANSPOSES),
    *(*BLOCKS, *EINSUM, *RECURRENT, *REDUCTIONS),
]
