# An Einsum becomes the op that it is, where that takes no further node. Runtimes stretch a size
# of 1 against any other, so sizes that are summed must be known to be equal.
version: 1
expressions:
  terms(e): split(split(replace(e, " ", ""), "->")[0], ",")
  # The letters of an operand's axes, with digits for an ellipsis.
  labels(term, x): replace(term, "...", "0123456789"[:max(0, rank(x) - len(term) + 3)])
  implicit(e): |
    "..." + join([c for c in "abcdefghijklmnopqrstuvwxyz" if len(split(e, c)) == 2])
  result(e, y): labels(split(replace(e, " ", ""), "->")[1] if "->" in e else implicit(e), y)
  distinct(term): all(index(term, c) == i for i, c in enumerate(term))
  among(term, other): join([c for c in term if c in other])
  ends_with(term, end): len(end) <= len(term) and term[len(term) - len(end):] == end
  ordered(x, term, wanted): x if term == wanted else Transpose(x, perm=[index(term, c) for c in wanted])
  # Whether the Transpose of `x` is computed now, or merges with another.
  absorbs(x): static(x) or op(x) == "Transpose" and readers(x) == 1
rules:
  - name: einsum-transpose
    doc: Turn an Einsum that only reorders axes into a Transpose.
    match: y = Einsum(x, equation=e)
    let:
      given: labels(terms(e)[0], x)
    where: distinct(given) and rank(x) == rank(y)
    rewrite: ordered(x, given, result(e, y))

  - name: einsum-sum
    doc: Turn an Einsum that only sums over axes into a ReduceSum.
    match: y = Einsum(float x | double x, equation=e)
    let:
      given: labels(terms(e)[0], x)
      kept: result(e, y)
    where: distinct(given) and rank(x) > rank(y) and among(given, kept) == kept
    rewrite: ReduceSum(x, [i for i, c in enumerate(given) if c not in kept], keepdims=0)
    equivalence: rounding

  - name: einsum-mul
    doc: Turn an Einsum that sums over nothing into a Mul.
    match: y = Einsum(floating a, b, equation=e)
    let:
      kept: result(e, y)
    where: ends_with(kept, labels(terms(e)[0], a)) and ends_with(kept, labels(terms(e)[1], b))
    rewrite: Mul(a, b)
    equivalence: rounding

  - name: einsum-matmul
    doc: Turn an Einsum that is a product of matrices or vectors into a MatMul.
    match: y = Einsum(floating a, b, equation=e) | Einsum(b, floating swapped, equation=e)
    let:
      x: default(a, swapped)
      left: labels(terms(e)[1 if present(swapped) else 0], x)
      right: labels(terms(e)[0 if present(swapped) else 1], b)
      kept: result(e, y)
      summed: join([c for c in left if c not in kept])
      column: kept[-1:] if len(right) > 1 else ""
      rows: kept[:len(kept) - len(column)]
      batch: rows[:-1] if len(left) > 1 else rows
      first: among(rows, left) + summed
      second: among(batch, right) + summed + column
    where:
      - distinct(left) and distinct(right) and len(summed) == 1 and summed in right
      - len(first) == len(left) and len(second) == len(right) and all(c in right for c in second)
      - ends_with(rows + summed, first) and ends_with(batch + summed + column, second)
      - shape(x)[index(left, summed)] == shape(b)[index(right, summed)]
    when:
      - first == left or absorbs(x) or rank(x) == rank(b) == 2 and second == right and dtype(x) == float
      - second == right or absorbs(b) or rank(x) == rank(b) == 2 and dtype(x) == float
    rewrite: MatMul(ordered(x, left, first), ordered(b, right, second))
    equivalence: rounding
