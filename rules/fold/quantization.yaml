version: 1
rules:
  - name: requantize-same
    doc: Remove a DequantizeLinear and a QuantizeLinear that lead back to the same 8-bit values.
    match: |
      real = DequantizeLinear(int8 x | uint8 x, const float[] scale, const any[] zero, axis=_)
      QuantizeLinear(real, scale, zero, axis=_)
    where: 1e-30 < scale < 1e30
    rewrite: x
