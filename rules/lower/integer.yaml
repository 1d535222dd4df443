# Products of quantized operands become integer products with a float tail. 33,025 terms of
# 255 * 255 are the most that an int32 sum is sure to hold.
#
# On a CPU without VNNI, ONNX Runtime saturates a matrix product of uint8 by int8, and a ConvInteger
# of int8 by uint8. No rule brings in either: `shift` moves an operand and its zero point to the
# other's type. The backend packs the weights of both types alike.
version: 1
import: [prelude]
phase: lower
patterns:
  per_tensor(x, scale, zero): DequantizeLinear(byte(x), const float scale, const zero?, axis=_)
  bias(b, scale, zero): DequantizeLinear(const int32 b, const float scale, const zero?, axis=_) | const float b
rules:
  - name: lower-conv
    doc: A convolution of dequantized operands is an integer convolution, scaled per output channel.
    match: |
      Conv(per_tensor(x, sx, zx),
           DequantizeLinear(byte(w), const float sw, const zw?, axis=axis),
           bias(b, sb, zb)?, **attrs)
    where:
      - size(sx) == 1
      - size(sw) == 1 or axis % rank(w) == 0
      - min(zero) == max(zero)
      - prod(shape(w)[1:]) <= 33025
    let:
      zero: default(zw, 0)
      shift: -128 if dtype(x) == int8 and dtype(w) == uint8 else 0
    rewrite: |
      moved = Cast(Add(Cast(w, to=int32), shift), to=int8)
      sums = ConvInteger(x, moved if shift else w, reshape(default(zx, 0), []), max(zero) + shift, **attrs)
      y = Mul(Cast(sums, to=float), along(sx * sw, 1, rank(w)))
      Add(y, along((b - default(zb, 0)) * default(sb, 1), 1, rank(w))) if present(b) else y
    equivalence: rounding

  - name: lower-matmul
    doc: A matrix product of dequantized operands is an integer product, scaled per column.
    match: MatMul(per_tensor(a, sa, za), DequantizeLinear(byte(b), const float sb, const zb?, axis=axis))
    where:
      - size(sa) == 1
      - size(sb) == 1 or (rank(b) > 1 and axis % rank(b) == rank(b) - 1)
      - min(zero) == max(zero)
      - 0 < shape(b)[-min(2, rank(b))] <= 33025  # ONNX Runtime leaves a sum of no terms unset
    let:
      shift: byte_shift(a, b)
      zero: default(zb, 0)
      scale: reshape(sa * sb, [-1] if size(sb) > 1 else [])
    rewrite: |
      moved = Cast(Add(Cast(b, to=int32), shift), to=dtype(a))
      sums = MatMulInteger(a, moved if shift else b, reshape(default(za, 0), []), max(zero) + shift)
      Mul(Cast(sums, to=float), scale)
    equivalence: rounding

  - name: lower-weighted-sum
    doc: A quantized softmax has at most 4 / scale steps in a row, so its product fits at any length.
    match: |
      p = Softmax(x, axis=axis)
      rounded = DequantizeLinear(QuantizeLinear(p, const float[] s, const any[] z, axis=_), s, z, axis=_)
      a = QuantizeLinear(p | Where(IsNaN(rounded), 0, rounded), const float[] sa, const any[] za, axis=_)
      MatMul(per_tensor(a, sa, za), DequantizeLinear(byte(b), const float[] sb, const any[] zb, axis=_))
    where:
      - axis == -1 or axis == rank(x) - 1
      - sa >= 1e-6
      # ONNX Runtime leaves a sum of no terms unset. With as many rows as terms there is none.
      - shape(a)[-2] == shape(a)[-1] == shape(x)[-1]
    let:
      shift: byte_shift(a, b)
    rewrite: |
      moved = Cast(Add(Cast(b, to=int32), shift), to=dtype(a))
      Mul(Cast(MatMulInteger(a, moved if shift else b, za, zb + shift), to=float), sa * sb)
    equivalence: rounding

  - name: lower-gemm
    doc: A Gemm of dequantized operands is an integer product; alpha scales it but not the bias.
    match: |
      Gemm(per_tensor(a, sa, za),
           DequantizeLinear((const uint8 w | const int8 w), const float sw, const zw?, axis=axis),
           bias(c, sc, zc)?, alpha=alpha, beta=beta, transB=transposed)
    where:
      - size(sa) == 1
      - size(sw) == 1 or axis % 2 == (0 if transposed else 1)
      - min(zero) == max(zero)
      - 0 < shape(w)[1 if transposed else 0] <= 33025  # ONNX Runtime leaves a sum of no terms unset
      - size(default(sc, 1)) == 1 or rank(c) == 1
    let:
      zero: default(zw, 0)
      shift: byte_shift(a, w)
    rewrite: |
      moved = cast(w + shift, dtype(a)) if shift else w
      sums = MatMulInteger(a, transpose(moved) if transposed else moved, reshape(default(za, 0), []), max(zero) + shift)
      y = Mul(Cast(sums, to=float), sa * sw * alpha)
      Add(y, (c - default(zc, 0)) * default(sc, 1) * beta) if present(c) else y
    equivalence: rounding

  - name: lower-qlinear-conv
    doc: QLinearConv is an integer convolution, its bias, one multiplier and a rounding.
    match: |
      QLinearConv(x, const float sx, const zx, w, const float sw, const zw,
                  const float sy, const zy, const b?, **attrs)
    where: min(zw) == max(zw)
    rewrite: |
      sums = ConvInteger(x, w, reshape(zx, []), max(zw), **attrs)
      biased = Add(sums, along(b, 1, rank(w))) if present(b) else sums
      QuantizeLinear(Mul(Cast(biased, to=float), along(sx * sw / sy, 1, rank(w))), 1.0, reshape(zy, []))
    equivalence: quantized

  - name: lower-qlinear-matmul
    doc: QLinearMatMul is an integer product, one multiplier and a rounding.
    match: QLinearMatMul(byte(a), const float sa, const za, byte(b), const float sb, const zb, const float sy, const zy)
    where:
      - size(sa) == 1 and size(sy) == 1 and rank(sb) <= 1
      - min(zb) == max(zb)
    let:
      scale: reshape(sa * sb / sy, [-1] if size(sb) > 1 else [])
    rewrite: |
      sums = MatMulInteger(a, b, reshape(za, []), max(zb))
      QuantizeLinear(Mul(Cast(sums, to=float), scale), 1.0, reshape(zy, []))
    equivalence: quantized

  - name: max-pool-bytes
    doc: A positive scale keeps the order, so a MaxPool takes the bytes before they are dequantized.
    match: MaxPool(DequantizeLinear(byte(q), const float s, const z?, axis=axis), **attrs)
    where:
      - min(s) > 0 and max(s) < 1e30
      - size(s) == 1 or axis % rank(q) == 1
      - all(step == 1 for step in attrs["dilations"])  # else a window may hold only padding
    rewrite: DequantizeLinear(MaxPool(q, **attrs), s, z, axis=axis)

  - name: shift-weights
    doc: Constant weights that a product takes in the other byte type are stored in that type.
    match: |
      Cast(Add(Cast(const int8 w, to=int32), const int32[] shift), to=uint8)
      | Cast(Add(Cast(const uint8 w, to=int32), const int32[] shift), to=int8)
    where: shift == (128 if dtype(w) == int8 else -128)
    rewrite: cast(w + shift, uint8 if dtype(w) == int8 else int8)

  - name: centre-weights
    doc: Integer products take one weight zero point, so those that differ move into the weights.
    match: DequantizeLinear((const uint8 w | const int8 w), const float[N] scale, const zero, axis=axis)
    where: min(zero) != max(zero)
    let:
      centred: w - along(zero, axis, rank(w))  # the cast skips weights that no int8 holds
    rewrite: DequantizeLinear(cast(centred, int8), scale, axis=axis)
