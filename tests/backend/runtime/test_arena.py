import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.backend.runtime.arena import Buffer, assign_offsets


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(-1, 8), st.integers(0, 4), st.booleans())))
def test_buffers_that_live_together_never_overlap(specs):
    buffers = []
    for size, first, length, in_place in specs:
        over = tuple(b for b in buffers if b.first < first) if in_place else ()
        buffers.append(Buffer(size * 50, first, first + length, over))
    total = assign_offsets(buffers)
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
