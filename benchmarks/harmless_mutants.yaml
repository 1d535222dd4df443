# Mutants that the fuzzer passes and should, model-labelled: for each rule, the change and why no
# result differs.
all-slices-to-split:
  1 -> 0 in len(ys) > 1: A Split may have one part.
  without min(sizes) > 0: A Split may have an empty part.
attention:
  '-2 -> -1 in -2:': The mask is then always expanded, to a shape that it fits.
  2 -> 3 in rank(mask) >= 2: A matrix is then expanded to the shape that it has.
attention-heads:
  without not any(same(n, 0) for n in shape(q) + shape(v)): ONNX Runtime cannot run the original then.
attention-zero-mask:
  0 -> 1 in match: A softmax does not change when all its inputs move alike.
  1 -> 2 in shape(q)[1]: A mask that then fits, and did not before, makes the original invalid.
  24 -> 25 in opset(q) < 24: The standard allows a short mask at opset 24, but ONNX Runtime cannot run one before 25.
  4 -> 5 in rank(q) == 4: At rank 4 the rule then does not fire.
  shape(q)[1] <-> attrs["q_num_heads"]: A mask that then fits, and did not before, makes the original invalid.
  without fits(mask, [shape(q)[0], count, shape(q)[-2], shape(k)[-2]]): A mask that does not fit makes the original invalid.
cast-chain:
  without middle not in floating or dtype(x) in floating or last in floating or holds(last, dtype(x)): It guards a cast that the standard leaves undefined, and that wraps on x86.
concat-chain:
  64 -> 65 in len(inputs(inner)) < 64: It only bounds the time.
  without len(inputs(inner)) < 64: It only bounds the time.
concat-of-gathers:
  0 -> 1 in len(before + after) == 0: It only says whether the rewrite pays.
  1 -> 2 in readers(left) == 1: It only says whether the rewrite pays.
  1 -> 2 in readers(right) == 1: It only says whether the rewrite pays.
  without len(before + after) == 0 or readers(left) == 1 or readers(right) == 1: It only says whether the rewrite pays.
conv-crop:
  whole <-> part: The rule then fires only where nothing is cut.
conv-transpose-scale:
  1 -> 2 in shape(w)[1]: Where the two sizes differ, the scale is one number or the rule does not fire.
depth-to-space:
  0 -> -1 in block > 0: The next guard divides by it.
  without block > 0: The next guard divides by it.
einsum-matmul:
  -1 -> 0 in :-1: The rule then fires only where the second operand has no batch.
  without distinct(left): The other guards make `left` an order of distinct letters.
  without distinct(right): The other guards make `right` an order of distinct letters.
gather-joined-sizes:
  1 -> 0 in 1 < len(indices) <= 64: It only says whether the rewrite pays.
  64 -> 65 in len(joined) <= 64: It only bounds the time.
  without len(joined) <= 64: It only bounds the time.
gemm-batchnorm:
  1 -> 2 in 0 if flipped else 1: A matrix has no axis 2, so the rule then fires only on transposed weights.
gemm-between-reshapes:
  1 -> 0 in len(batch) > 1: It only leaves plain matrices to the rules for Gemm.
  without len(batch) > 1: It only leaves plain matrices to the rules for Gemm.
gemm-scale:
  1 -> 2 in 0 if flipped else 1: A matrix has no axis 2, so the rule then fires only on transposed weights.
group-norm:
  without C > 0: The guard on the size rules that out too.
layer-norm:
  rank(x) <-> len(axes): The rule then fires only where the two are equal.
loop-of-constants:
  2000 -> 2001 in unroll(body, 2000): It only bounds the time.
lower-gemm:
  zc <-> 0: The zero point of an int32 bias is 0.
lower-global-lp-pool:
  1 -> 0 in p >= 1: At 0 the rule does not fire, for it divides by p.
  without p >= 1: The formula is the same for every p, and at 0 the rule does not fire.
  without rank(x) > 2: A lower rank makes the original invalid.
lower-group-norm:
  '1 -> 2 in 1:': The guard makes the channels static, so it asks the same.
lower-lrn:
  0 -> -1 in 0 < n < 64: It is odd.
  without n % 2 == 1: ONNX Runtime cannot run an even size.
lower-matmul:
  1 -> 2 in size(sb) > 1: With two scales the rule then does not fire.
lower-qlinear-matmul:
  1 -> 2 in rank(sb) <= 1: The only matrix of scales that runs is one row, which means what the vector does.
  1 -> 2 in size(sb) > 1: With two scales the rule then does not fire.
  without size(sa) == 1: The standard allows a scale for each row, but ONNX Runtime cannot run one.
lower-rotary:
  Split(split, [2 * half, width - 2 * half], axis=3) <-> [split]: A Split may have an empty part, and on a wider head the rule then does not fire.
lower-weighted-sum:
  without sa >= 1e-6: It guards sizes below those that `rounding` covers.
pad-average-pool:
  1 -> 2 in count_include_pad=1: Any number but 0 means yes.
pad-chain:
  0 -> -1 in q >= 0: It guards a crop past the data, which the standard leaves undefined and ONNX Runtime fills alike.
  without all(q >= 0): It guards a crop past the data, which the standard leaves undefined and ONNX Runtime fills alike.
pad-max-pool:
  0 -> 1 in match: Zeros cannot win after a Clip from 1 either.
qlinear-softmax:
  0.00390625 -> 0.0078125 in sy == 0.00390625: The rule holds at any power of two.
requantize-moved:
  1e30 -> 2e+30 in 1e-30 < scale < 1e30: The bound has a wide margin.
requantize-nothing:
  1e30 -> 2e+30 in 1e-30 < s < 1e30: 255 times that scale is still finite.
  without size(s) == 1: The next guard holds only for one number.
requantize-product:
  0 -> -1 in s > 0: A negative scale divides out alike, and at 0 the constant is not finite.
  without s != 1: It only keeps the rule from firing on its own result.
requantize-same:
  1e-30 -> 5e-31 in 1e-30 < scale < 1e30: The bound has a wide margin.
  1e30 -> 2e+30 in 1e-30 < scale < 1e30: The bound has a wide margin.
requantize-sum:
  without size(s) == 1: '`float(s)` takes only one number.'
reshape-constant-shape:
  without not static(s): It only keeps the rule from firing on its own result.
resize-nothing:
  1 -> 2 in scales == 1: Only an empty tensor then keeps its shape.
  without (present(sizes) or all(scales == 1)): The standard resamples then, but ONNX Runtime copies whenever the sizes stay.
scale-before-scores:
  23 -> 24 in opset(x) < 23: It only says whether the rewrite pays.
  without opset(x) < 23: It only says whether the rewrite pays.
scale-chain:
  1e-30 -> 5e-31 in abs(k) > 1e-30: The bound has a wide margin.
  without (fits(a, b) or fits(b, a)): It only keeps the merged constant small.
  without all(abs(k) > 1e-30): It guards sizes far below those that `rounding` covers.
scale-conv:
  1 -> 2 in shape(w)[1]: Where the two sizes differ, the scale broadcasts as before or the rule does not fire.
scale-product:
  1 -> 2 in 1 if default(flipped, 0) else 0: A matrix has no axis 2, so the rule then does not fire on transposed weights.
sequence-erase:
  without -len(items) <= at < len(items): The original then fails.
sequence-insert:
  1024 -> 1025 in -len(old) <= at <= len(old) < 1024: It only bounds the time.
  without -len(old) <= at <= len(old) < 1024: The original fails outside those places, and the length only bounds the time.
sequence-split:
  1 -> 2 in rank(split) == 1: A list then fires only if it has one item, which is also its step.
shape-part-from-earliest:
  without len(s) < rank(x): It only says whether the rewrite pays.
shift-chain:
  1000 -> 1001 in abs(first) <= 1000: It guards sizes above those that `rounding` covers.
  without (fits(a, b) or fits(b, a)): It only keeps the merged constant small.
shift-matmul:
  2 -> 3 in rank(x) == 2: It only says whether the rewrite pays.
  without present(b) or rank(x) == 2: It only says whether the rewrite pays.
slice-same-axis:
  0 -> -1 in default(t2, 1) > 0: A step of 0 makes the original invalid.
slices-to-depth:
  0 -> 1 in s[0]: The corners then never differ, so the rule does not fire for that order of axes.
  1 -> 2 in s[1]: There is no such item, so the rule does not fire for that order of axes.
slices-to-split:
  0 -> -1 in 0 < middle < shape(x)[int(axes)] <= end: A Split may have an empty part.
softmax-masked-fill:
  -1e30 -> -5e+29 in fill < -1e30: The bound has a wide margin.
  0 -> 1 in Where(c, 0, fill): A softmax does not change when all its inputs move alike.
  0 -> 1 in Where(c, fill, 0): A softmax does not change when all its inputs move alike.
  23 -> 22 in opset(c) >= 23: It only says whether the rewrite pays.
  without opset(c) >= 23: It only says whether the rewrite pays.
space-to-depth-conv:
  2 -> 3 in [0, 1, 4, 2, 5, 3]: That is no permutation, so the rule does not fire in that mode.
  3 -> 4 in [0, 1, 4, 2, 5, 3]: That is no permutation, so the rule does not fire in that mode.
  3 -> 4 in [0, 3, 4, 1, 5, 2]: That is no order of axes, so the rule then does not fire in that mode.
  5 -> 6 in [0, 1, 4, 2, 5, 3]: That is no permutation, so the rule does not fire in that mode.
three-slices-to-split:
  0 -> -1 in 0 < first < second < shape(x)[int(axes)]: A Split may have an empty part.
transpose-into-weights:
  '1 -> 2 in 1:': It then fires only on a vector, where both slices are empty.
transpose-past-binary:
  without fits(a, b) or fits(b, a): It only says whether the rewrite pays.
where-joined-sizes:
  64 -> 65 in 0 < N <= 64: It only keeps the result small.
