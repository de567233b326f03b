import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from hornwork.ops.kernels.attention import Attention, attend, attend_densely
from hornwork.ops.kernels.dropout import PairDropout
from hornwork.ops.kernels.pairs import Block, ByDistance, ByKey, ByPair, ByRelation
from hornwork.ops.kernels.tiles import Tile
from tests.support import assert_close, differentiate, integers, normal, numpy, tensors

BATCH, HEADS, DEPTH = 2, 2, 3


def second_term(layout, queries, keys):
    """A table, the function that lays it out, and the vectors it means by (batch, head, i, j)."""
    if layout == "distance":
        table = normal(HEADS, queries + keys, DEPTH)
        return table, lambda x: ByDistance(x, queries), lambda b, h, i, j: table[h, queries - i + j]
    if layout == "relation":
        table, ids = normal(4, DEPTH), integers(4, BATCH, queries, keys)
        return table, lambda x: ByRelation(x, tensors(ids)), lambda b, h, i, j: table[ids[b, i, j]]
    table = normal(BATCH, queries, keys, DEPTH)
    return table, ByPair, lambda b, h, i, j: table[b, i, j]


@given(
    queries=st.integers(1, 9),
    keys=st.integers(1, 11),
    layout=st.sampled_from(["distance", "relation", "pair"]),
    offset=st.none() | st.integers(0, 4),
    mask_axes=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    rate=st.sampled_from([0.0, 0.3]),
    has_value_term=st.booleans(),
)
@example(7, 10, "distance", 3, (False, False, True), 0.3, True)
@example(5, 7, "relation", None, (True, True, True), 0.3, True)
@example(5, 7, "pair", 0, (False, True, False), 0.0, True)
@example(7, 10, "distance", 3, (True, True, True), 0.0, False)
@example(9, 4, "distance", None, (False, True, False), 0.0, False)
@example(5, 3, "distance", 1, (False, False, True), 0.0, False)
def test_tiles_equal_a_loop_and_autodiff(
    use_path, queries, keys, layout, offset, mask_axes, rate, has_value_term
):
    use_path("tiled")
    q, q2 = (normal(BATCH, HEADS, queries, DEPTH, seed=seed) for seed in (1, 2))
    k, v = (normal(BATCH, HEADS, keys, DEPTH, seed=seed) for seed in (3, 4))
    table, lay_out, vector = second_term(layout, queries, keys)
    shape = (BATCH, HEADS, queries, keys)
    mask = (
        normal(BATCH, *(n if full else 1 for n, full in zip(shape[1:], mask_axes, strict=True)))
        > -0.5
    )
    dropout = PairDropout.draw(rate, shape, seed=1) if rate else None
    factors = (
        numpy(dropout.factors(Block(Tile(0, queries), Tile(0, keys)))) if rate else np.ones(shape)
    )

    expected = np.zeros(q.shape)
    for b, h, i in np.ndindex(shape[:3]):
        allowed = np.broadcast_to(mask, shape)[b, h, i]
        seen = [j for j in range(keys) if allowed[j] and (offset is None or j <= i + offset)]
        powers = [np.exp(q[b, h, i] @ k[b, h, j] + q2[b, h, i] @ vector(b, h, i, j)) for j in seen]
        for j, power in zip(seen, powers, strict=True):
            weight = power / sum(powers) * factors[b, h, i, j]
            expected[b, h, i] += weight * (v[b, h, j] + has_value_term * vector(b, h, i, j))

    def problem(q, q2, k, v, table):
        terms = (ByKey(k), lay_out(table)), (ByKey(v), lay_out(table))[: 1 + has_value_term]
        return Attention((q, q2), *terms, (tensors(mask),), offset, dropout)

    arguments, cotangent = [q, q2, k, v, table], normal(*q.shape, seed=5)
    tiled = differentiate(lambda *x: attend(problem(*x)), arguments, cotangent)
    assert_close(tiled[0], expected)
    assert_close(
        tiled, differentiate(lambda *x: attend_densely(problem(*x))[0], arguments, cotangent)
    )


def test_dropout_has_its_rate_and_no_pattern():
    dropout = PairDropout.draw(0.25, (1, 1, 400, 400), seed=0)
    factors = numpy(dropout.factors(Block(Tile(0, 400), Tile(0, 400))))[0, 0]
    assert_close(np.unique(factors), [0, 4 / 3])
    assert abs((factors == 0).mean() - 0.25) < 0.005
    for lines in (factors, factors.T):  # Independent lines correlate by about 1 / √400.
        correlations = np.corrcoef(lines)[np.triu_indices(400, 1)]
        assert correlations.std() < 0.055
        assert np.abs(correlations).max() < 0.3
