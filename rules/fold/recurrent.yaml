# Inputs of recurrent layers that say what leaving them out says.
version: 1
ops:
  Recurrent: [RNN, GRU, LSTM]
  Move: [Expand, Tile, Slice, Gather, Reshape, Squeeze, Unsqueeze, Transpose]
patterns:
  fill: 0 | ConstantOfShape(_, value=0) | Expand(0, _) | Tile(0, _)
  # PyTorch cuts each layer's state from one tensor for all.
  zeros: fill | Move(fill, *_, **_)
rules:
  - name: recurrent-zero-state
    doc: Drop an initial state of zeros from an RNN, a GRU or an LSTM.
    match: |
      *_ = Recurrent(x, w, r, b?, lengths?, zeros, *rest, **attrs)
    rewrite: Recurrent(x, w, r, b, lengths, none, *rest, **attrs)
    equivalence: rounding  # ONNX Runtime then skips a product that an infinite weight makes NaN

  - name: recurrent-zero-bias
    doc: Drop a bias of zeros from an RNN, a GRU or an LSTM.
    match: |
      *_ = Recurrent(x, w, r, 0, *rest, **attrs)
    rewrite: Recurrent(x, w, r, none, *rest, **attrs)
    equivalence: rounding

  - name: lstm-zero-cell
    doc: Drop an initial cell of zeros from an LSTM.
    match: |
      *_ = LSTM(x, w, r, b?, lengths?, h?, zeros, peepholes?, **attrs)
    rewrite: LSTM(x, w, r, b, lengths, h, none, peepholes, **attrs)

  - name: lstm-zero-peepholes
    doc: Drop peepholes of zeros from an LSTM.
    match: |
      *_ = LSTM(x, w, r, b?, lengths?, h?, c?, 0, activations=used, **attrs)
    # With others the cell can overflow, and 0 times that is NaN.
    where: all(each in ["Sigmoid", "HardSigmoid", "Tanh", "Softsign"] for each in default(used, []))
    rewrite: LSTM(x, w, r, b, lengths, h, c, activations=used, **attrs)
    equivalence: rounding
