import numpy as np
import pytest
import scipy.sparse

from swiftdask.costs import marginals
from swiftdask.runners.threads import ThreadRunner


@pytest.mark.parametrize("mode", [1, 2, 3])
def test_marginals_count_a_sample_once_though_it_spans_blocks(straddling, mode):
    assert sum(7 in block.rows[0] for block in straddling.blocks(mode)) > 2
    expected = straddling.to_dense().sum(axis=tuple({1, 2, 3} - {mode}))
    held = (expected > 0).astype(float)
    with ThreadRunner(2) as runner:
        np.testing.assert_array_equal(
            marginals.sample_marginal(straddling, mode, runner, lambda _, rows: rows).toarray(), expected
        )
        np.testing.assert_array_equal(marginals.holder_counts(straddling, mode, runner), held.sum(axis=0))
        gram = marginals.sample_gram(straddling, mode, runner, marginals.presence)
    np.testing.assert_array_equal(gram, held.T @ held)


@pytest.mark.parametrize(("shape", "density"), [((50, 20), 0.5), ((50, 20), 0.01), ((50, 1100), 0.01)])
def test_gram_is_the_same_by_every_route(monkeypatch, shape, density):
    monkeypatch.setattr(marginals, "_MOST_DENSE_CELLS", 100)
    rows = scipy.sparse.random_array(shape, density=density, format="csr", rng=0)
    np.testing.assert_allclose(marginals.as_dense(marginals.gram(rows)), rows.toarray().T @ rows.toarray())


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_unit_rows_survive_extreme_values(unit):
    rows = scipy.sparse.csr_array(unit * np.array([[3.0, 4.0], [0, 0]]))
    np.testing.assert_allclose(marginals.unit_rows(rows).toarray(), [[0.6, 0.8], [0, 0]])
