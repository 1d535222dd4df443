version: 1
import: [prelude]
ops:
  Move: [Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Slice, Gather, Expand]
rules:
  - name: requantize-same
    doc: Remove a DequantizeLinear and a QuantizeLinear that lead back to the same 8-bit values.
    match: |
      real = DequantizeLinear(int8 x | uint8 x, scalar(const float scale), const zero, axis=_)
      QuantizeLinear(real, scale, zero, axis=_)
    where: 1e-30 < scale < 1e30
    rewrite: x

  - name: requantize-moved
    doc: Move 8-bit values as they are, in place of dequantizing and quantizing them around the move.
    match: |
      real = DequantizeLinear(int8 x | uint8 x, scalar(const float scale), const zero, axis=_)
      QuantizeLinear(Move(real, *others, **attrs), scale, zero, axis=_)
    where: 1e-30 < scale < 1e30
    rewrite: Move(x, *others, **attrs)
