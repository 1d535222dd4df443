# What is made from integers and then quantized is computed in steps of the new grid, so that it needs
# no division.
version: 1
import: [prelude]
phase: lower
patterns:
  quantized(x, scale, zero): QuantizeLinear(x, scale, zero?, axis=_)
  dequantized(x, scale, zero): DequantizeLinear(x, scale, zero?, axis=_)
rules:
  - name: requantize-nothing
    doc: Bytes that return to their own grid stay as they are.
    match: QuantizeLinear(DequantizeLinear(byte(x), const float s, const z, axis=_), s, z, axis=_)
    where: size(s) == 1 and 1e-30 < s < 1e30
    rewrite: x

  - name: saturation-clamps
    doc: Remove a Relu or a Clip that cuts off only what the QuantizeLinear after it does.
    match: |
      clamped = Relu(float x) | Clip(float x, const low, const high)
      QuantizeLinear(clamped, const float s, (const uint8 z | const int8 z), axis=_)
    where:
      - size(s) == 1 and s > 0
      - default(low, 0) / s + z < lowest(dtype(z)) + 0.4
      - not present(high) or high / s + z > highest(dtype(z)) - 0.4
    rewrite: QuantizeLinear(x, s, z)

  - name: requantize-sum
    doc: A quantized sum of scaled integers and a bias takes the new scale into its own.
    match: |
      term = Mul(sums = Cast(int32 _, to=float), const k) | dequantized(byte(a), const float sa, za)
      biased = term | Add(term, const bias)
      other = dequantized(byte(b), const float sb, zb)
      total = biased | Add(biased, other) | (difference = Sub(biased, other))
      quantized(total | (relu = Relu(total)) | Clip(total, const low, const high), const float s, z)
    where:
      - size(s) == 1 and s != 1 and s > 0
      - size(default(sa, 1)) == 1 and size(default(sb, 1)) == 1
    let:
      step: float(s)
    rewrite: |
      first = Mul(sums, k / step) if present(k) else DequantizeLinear(a, sa / step, za)
      shifted = Add(first, bias / step) if present(bias) else first
      second = DequantizeLinear(b, sb / (-step if present(difference) else step), zb) if present(b) else none
      steps = Add(shifted, second) if present(b) else shifted
      cut = Relu(steps) if present(relu) else Clip(steps, low / step, high / step) if present(low) else steps
      QuantizeLinear(cut, s / s, z)
    equivalence: rounding

  - name: requantize-product
    doc: A quantized product of two dequantized tensors takes its three scales as one.
    match: |
      product = Mul(dequantized(byte(a), const float[] sa, za), dequantized(byte(b), const float[] sb, zb))
      quantized(product, const float[] s, z)
    where: s > 0 and s != 1
    rewrite: QuantizeLinear(Mul(DequantizeLinear(a, 1.0, za), DequantizeLinear(b, sa * sb / s, zb)), 1.0, z)
    equivalence: rounding

  - name: requantize-parts
    doc: The parts of a quantized concatenation are quantized one by one, each from its own grid.
    match: quantized(Concat(*before, one = DequantizeLinear(_, _, _?, **_), *after, axis=axis), const float s, z)
    where: size(s) == 1
    rewrite: Concat(*[QuantizeLinear(part, s, z) for part in before + [one] + after], axis=axis)
