import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.backend.planning.arena import Buffer, assign_offsets, output_chain
from rewrite.engine.graph.symbols import Symbol
from tests.backend.harness import number

M, N = (Symbol.named(name, True) for name in "mn")
sizes = st.sampled_from([1, 2, 3, 6, M, N, M * N, M + 1])


@settings(max_examples=200)
@given(
    st.lists(st.tuples(sizes, st.integers(-1, 8), st.integers(0, 4), st.booleans())),
    st.fixed_dictionaries({"m": st.integers(1, 99), "n": st.integers(1, 99)}),
)
def test_buffers_that_live_together_never_overlap(specs, actual):
    buffers = []
    for size, first, length, in_place in specs:
        over = tuple(b for b in buffers if b.first < first) if in_place else ()
        buffers.append(Buffer(size * 50, first, first + length, over))
    total = number(assign_offsets(buffers), actual)
    for b in buffers:
        b.offset, b.size = number(b.offset, actual), number(b.size, actual)
    assert all(b.offset % 64 == 0 and b.offset + b.size <= total for b in buffers)
    for a, b in itertools.combinations(sorted(buffers, key=lambda buffer: buffer.first), 2):
        if b.first <= a.last and a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            assert a in b.over and a.last == b.first and (a.offset, a.size) == (b.offset, b.size)


def test_a_chain_needs_two_buffers_and_one_if_it_works_in_place():
    assert assign_offsets([Buffer(640, n, n + 1) for n in range(50)]) == 1280
    chain = [Buffer(640, 0, 1)]
    for n in range(1, 50):
        chain.append(Buffer(640, n, n + 1, (chain[-1],)))
    assert assign_offsets(chain) == 640


def test_an_output_takes_over_only_a_buffer_that_ends_where_it_begins():
    def chain(earlier, start=0):
        return output_chain(Buffer(M, 3, 3, (earlier,), outside=True), start)[1:]

    assert chain(ending := Buffer(M, 1, 3)) == [ending]
    assert not chain(ending, start=2)
    assert not any(map(chain, [Buffer(M, 1, 4), Buffer(N, 1, 3), Buffer(M, 1, 3, outside=True)]))
