# ONNX Runtime's quantizer writes these ops of its own in its QOperator format. As dequantize,
# standard op and quantize they fuse like any other, so they are spelt out before fusion starts.
version: 1
phase: fold
rules:
  - name: qlinear-add
    doc: Spell out ONNX Runtime's QLinearAdd.
    match: com.microsoft.QLinearAdd(a, const float[] sa, const za, b, const float[] sb, const zb, const float[] sy, const zy)
    where: abs(sa) + abs(sb) < 8e6 * sy  # it wraps a result of over 2**31 steps
    rewrite: QuantizeLinear(Add(DequantizeLinear(a, sa, za), DequantizeLinear(b, sb, zb)), sy, zy)
    equivalence: quantized
    examples:
      reject:
        - |
          <ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
          wraps (int8[1] a) => (int8[1] y) <float s = {1000}, float sy = {0.00001}, int8 z = {0}>
          { y = com.microsoft.QLinearAdd(a, s, z, a, s, z, sy, z) }

  - name: qlinear-mul
    doc: Spell out ONNX Runtime's QLinearMul.
    match: com.microsoft.QLinearMul(a, const float[] sa, const za, b, const float[] sb, const zb, const float[] sy, const zy)
    where: abs(sa * sb) < 3e4 * sy  # it wraps a result of over 2**31 steps
    rewrite: QuantizeLinear(Mul(DequantizeLinear(a, sa, za), DequantizeLinear(b, sb, zb)), sy, zy)
    equivalence: quantized
    examples:
      reject:
        - |
          <ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
          wraps (int8[1] a) => (int8[1] y) <float s = {1000}, float sy = {0.00001}, int8 z = {0}>
          { y = com.microsoft.QLinearMul(a, s, z, a, s, z, sy, z) }

  - name: qlinear-sigmoid
    doc: Spell out ONNX Runtime's QLinearSigmoid.
    match: com.microsoft.QLinearSigmoid(x, const float[] sx, const zx, const float[] sy, const zy)
    rewrite: QuantizeLinear(Sigmoid(DequantizeLinear(x, sx, zx)), sy, zy)
    equivalence: quantized

  - name: qlinear-leaky-relu
    doc: Spell out ONNX Runtime's QLinearLeakyRelu.
    match: com.microsoft.QLinearLeakyRelu(x, const float[] sx, const zx, const float[] sy, const zy, alpha=a)
    rewrite: QuantizeLinear(LeakyRelu(DequantizeLinear(x, sx, zx), alpha=a), sy, zy)
    equivalence: quantized

  - name: qlinear-global-average-pool
    doc: Spell out ONNX Runtime's QLinearGlobalAveragePool on channels-first data.
    match: com.microsoft.QLinearGlobalAveragePool(x, const float[] sx, const zx, const float[] sy, const zy, channels_last=last)
    where: last == 0 and shape(x)[1] > 0  # ONNX Runtime has no float pool of no channels
    rewrite: QuantizeLinear(GlobalAveragePool(DequantizeLinear(x, sx, zx)), sy, zy)
    equivalence: quantized

  - name: qlinear-average-pool
    doc: Spell out ONNX Runtime's QLinearAveragePool on channels-first data.
    match: |
      com.microsoft.QLinearAveragePool(x, const float[] sx, const zx, const float[] sy, const zy,
                                       channels_last=last, kernel_shape=kernel, ceil_mode=up,
                                       count_include_pad=whole, **attrs)
    where:
      - last == 0 and sy > 0
      # It also counts the part of a window that overhangs the padding, so none may.
      - not whole or (not up and all(n >= k for n, k in zip(shape(x)[2:], kernel)))
    rewrite: |
      mean = AveragePool(DequantizeLinear(x, sx, zx), kernel_shape=kernel, ceil_mode=up,
                         count_include_pad=whole, **attrs)
      QuantizeLinear(mean, sy, zy)
    equivalence: quantized

  - name: qlinear-softmax
    doc: Spell out ONNX Runtime's QLinearSoftmax at the scale of 1/256 that its quantizer gives it.
    match: com.microsoft.QLinearSoftmax(x, const float[] sx, const zx, const float[] sy, const zy, axis=a, opset=_)
    where: sy == 0.00390625 and a in [-1, rank(x) - 1]
    rewrite: QuantizeLinear(Softmax(DequantizeLinear(x, sx, zx), axis=-1), sy, zy)
    equivalence: quantized

  - name: qlinear-concat
    doc: Spell out ONNX Runtime's QLinearConcat, whose inputs come as (data, scale, zero point).
    match: com.microsoft.QLinearConcat(const float[] sy, const zy, *parts, axis=a)
    where: sy > 0  # it copies a part of the same scale, where dividing by 0 would lose it
    rewrite: |
      floats = [DequantizeLinear(*parts[i:i + 3]) for i in range(0, len(parts), 3)]
      QuantizeLinear(Concat(*floats, axis=a), sy, zy)
    equivalence: quantized
    examples:
      reject:
        - |
          <ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
          no_scale (int8[1] a) => (int8[2] y) <float s = {0}, int8 z = {0}>
          { y = com.microsoft.QLinearConcat<axis = 0>(s, z, a, s, z, a, s, z) }

  - name: qgemm
    doc: Spell out ONNX Runtime's QGemm with a quantized result. Its alpha scales the bias too.
    match: |
      com.microsoft.QGemm(a, const float[] sa, const za, const w, const float sw, const zw,
                          const int32[N] c?, const float[] sy, const zy,
                          alpha=alpha, transA=ta, transB=tb)
    where:
      - not present(c) or size(sw) in [1, N]  # a bias takes the scales of its columns
      - shape(w)[1 if tb else 0] <= 33025  # a longer sum can wrap in its 32 bits
    let:
      scale: sw * alpha
    rewrite: |
      weights = DequantizeLinear(w, scale, zw, axis=0 if tb else 1)
      bias = DequantizeLinear(c, sa * scale, axis=0) if present(c) else none
      QuantizeLinear(Gemm(DequantizeLinear(a, sa, za), weights, bias, transA=ta, transB=tb), sy, zy)
    equivalence: quantized
    examples:
      reject:
        - |
          <ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
          one_bias (int8[1, 1] a) => (int8[1, 2] y)
          <float s = {1}, int8 z = {0}, int8[1, 2] w = {1, 1}, float[2] sw = {1, 2}, int8[2] zw = {0, 0}, int32[1] c = {1}>
          { y = com.microsoft.QGemm(a, s, z, w, sw, zw, c, s, z) }
