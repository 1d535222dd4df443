# Ops that deal the pixels of an image out to its channels, or to its batch, and back.
version: 1
patterns:
  corner: "[0, 0] | [0, 1] | [1, 0] | [1, 1]"
  # Every second row and column of `x`.
  phase(x, starts, ends, axes): Slice(x, starts, ends, axes, 2)
rules:
  - name: depth-to-space
    doc: Recognise DepthToSpace spelt with a Transpose between Reshapes, as PyTorch's PixelShuffle.
    match: |
      six = Reshape(float[B, C, H, W] x, _, allowzero=_)
      y = Reshape(t = Transpose(six, perm=p), _, allowzero=_)
    let:
      block: shape(t)[3]
    where:
      - p in [[0, 1, 4, 2, 5, 3], [0, 3, 4, 1, 5, 2]] and block > 0
      - shape(t) == [B, C // (block * block), H, block, W, block] and C % (block * block) == 0
      - shape(y) == [B, shape(t)[1], H * block, W * block]
    rewrite: DepthToSpace(x, blocksize=block, mode="CRD" if p[1] == 1 else "DCR")
    examples:
      match:
        - |
          by_columns (float[N, 8, 3, 5] x) => (float[N, 2, 6, 10] y) <int64[6] a = {-1, 2, 2, 2, 3, 5}, int64[4] b = {-1, 2, 6, 10}>
          { s = Reshape(x, a)  t = Transpose<perm = [0, 1, 4, 2, 5, 3]>(s)  y = Reshape(t, b) }
        - |
          by_rows (float[2, 18, 1, 2] x) => (float[2, 2, 3, 6] y) <int64[6] a = {2, 3, 3, 2, 1, 2}, int64[4] b = {2, 2, 3, 6}>
          { s = Reshape(x, a)  t = Transpose<perm = [0, 3, 4, 1, 5, 2]>(s)  y = Reshape(t, b) }

  - name: space-to-depth
    doc: Recognise SpaceToDepth spelt with a Transpose between Reshapes, as PyTorch's PixelUnshuffle.
    match: |
      six = Reshape(float[B, C, H, W] x, _, allowzero=_)
      y = Reshape(Transpose(any[B, C, M, K, N, K] six, perm=p), _, allowzero=_)
    where:
      - p in [[0, 1, 3, 5, 2, 4], [0, 3, 5, 1, 2, 4]] and K > 0
      - H == M * K and W == N * K and shape(y) == [B, C * K * K, M, N]
    rewrite: SpaceToDepth(x, blocksize=K, mode="CRD" if p[1] == 1 and C != 1 else "DCR")
    examples:
      match:
        - |
          by_rows (float[N, 2, 6, 4] x) => (float[N, 8, 3, 2] y) <int64[6] a = {-1, 2, 3, 2, 2, 2}, int64[4] b = {-1, 8, 3, 2}>
          { s = Reshape(x, a)  t = Transpose<perm = [0, 3, 5, 1, 2, 4]>(s)  y = Reshape(t, b) }

  - name: blocks-undone
    doc: Remove a SpaceToDepth and a DepthToSpace that undo each other.
    match: |
      (DepthToSpace(SpaceToDepth(x, blocksize=b, mode=m), blocksize=b, mode=m)
       | SpaceToDepth(DepthToSpace(x, blocksize=b, mode=m), blocksize=b, mode=m))
    rewrite: x

  - name: slices-to-depth
    doc: >-
      Recognise SpaceToDepth spelt with four Slices, as YOLO's Focus. A convolution after it takes
      them in any order.
    match: |
      image = float[_, _, _, _] x
      ends = const int64[2] e
      axes = [2, 3] | [3, 2] | [-2, -1] | [-1, -2]
      dealt = Concat(phase(image, (s0 = corner), ends, axes), phase(image, (s1 = corner), ends, axes),
                     phase(image, (s2 = corner), ends, axes), phase(image, (s3 = corner), ends, axes), axis=1)
      dealt | Conv(dealt, const w, b?, **attrs)
    let:
      corners: "[s[0] * 2 + s[1] if axes[0] < axes[1] else s[1] * 2 + s[0] for s in [s0, s1, s2, s3]]"
    where:
      - sorted(corners) == range(4)
      # Parts that reach the end are equal in size only if the image's sizes are even.
      - all(end >= highest(int32) or end >= shape(x)[axis] for end, axis in zip(e, axes))
      - attrs["group"] == 1 if present(w) else corners == range(4)
    rewrite: |
      deep = SpaceToDepth(x, blocksize=2)
      Conv(deep, reshape(reshape(w, [len(w), 4, -1])[:, argsort(corners)], shape(w)), b, **attrs) if present(w) else deep
    equivalence: rounding
    examples:
      match:
        - |
          focus (float[N, 1, 4, 6] x) => (float[N, 2, 2, 3] y)
          <float[2, 4, 1, 1] w = {1, 2, 3, 4, -5, 6, -7, 8}, int64[2] a = {2, 3}, int64[2] e = {4, 6}, int64[2] two = {2, 2},
           int64[2] s0 = {0, 0}, int64[2] s1 = {1, 0}, int64[2] s2 = {1, 1}, int64[2] s3 = {0, 1}> {
            p = Slice(x, s0, e, a, two)  q = Slice(x, s1, e, a, two)  r = Slice(x, s2, e, a, two)  s = Slice(x, s3, e, a, two)
            c = Concat<axis = 1>(p, q, r, s)  y = Conv(c, w) }

  - name: space-to-depth-conv
    doc: Give a convolution larger windows and strides, in place of a SpaceToDepth before it.
    match: |
      deep = SpaceToDepth(x, blocksize=k, mode=mode)
      Conv(deep, const any[M, C, H, W] w, b?, strides=s, pads=q, auto_pad="NOTSET" | "VALID")
    when: readers(deep) == 1
    let:
      by_rows: transpose(reshape(w, [M, k, k, -1, H, W]), [0, 3, 4, 1, 5, 2])
      by_columns: transpose(reshape(w, [M, -1, k, k, H, W]), [0, 1, 4, 2, 5, 3])
      weights: reshape(by_rows if mode == "DCR" else by_columns, [M, C // (k * k), H * k, W * k])
    rewrite: Conv(x, weights, b, strides=[n * k for n in s], pads=[n * k for n in q])
    equivalence: rounding

  - name: unshuffle-conv
    doc: Give a convolution PyTorch's PixelUnshuffle as a SpaceToDepth, which orders channels otherwise.
    match: |
      six = Reshape(float[B, C, H, W] x, _, allowzero=_)
      deep = Reshape(Transpose(any[B, C, M, K, N, K] six, perm=[0, 1, 3, 5, 2, 4]), _, allowzero=_)
      Conv(deep, const w, b?, group=1, **attrs)
    where: K > 0 and H == M * K and W == N * K and shape(deep) == [B, C * K * K, M, N]
    when: readers(deep) == 1
    let:
      weights: reshape(transpose(reshape(w, [len(w), C, K * K, -1]), [0, 2, 1, 3]), shape(w))
    rewrite: Conv(SpaceToDepth(x, blocksize=K), weights, b, **attrs)
    equivalence: rounding
    examples:
      match:
        - |
          g (float[N, 2, 6, 4] x) => (float[N, 1, 3, 2] y)
          <int64[6] a = {-1, 2, 3, 2, 2, 2}, int64[4] b = {-1, 8, 3, 2}, float[1, 8, 1, 1] w = {1, 2, 3, 4, -5, 6, -7, 8}>
          { s = Reshape(x, a)  t = Transpose<perm = [0, 1, 3, 5, 2, 4]>(s)  d = Reshape(t, b)  y = Conv(d, w) }

  - name: space-to-batch-conv
    doc: Dilate a convolution, in place of TensorFlow's SpaceToBatch and BatchToSpace around it.
    match: |
      batch = Transpose(SpaceToDepth(x, blocksize=k), perm=[1, 0, 2, 3])
      c = Conv(batch, w, b?, group=g, dilations=d, pads=q, auto_pad="NOTSET" | "VALID")
      DepthToSpace(Transpose(c, perm=[1, 0, 2, 3]), blocksize=k)
    rewrite: |
      image = Transpose(x, perm=[1, 0, 2, 3])
      dilated = Conv(image, w, b, group=g, dilations=[n * k for n in d], pads=[n * k for n in q])
      Transpose(dilated, perm=[1, 0, 2, 3])
    equivalence: rounding
