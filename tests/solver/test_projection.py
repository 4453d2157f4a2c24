import tracemalloc

import numpy as np

from swiftdask.solver.projection import fit_shares


def test_many_rows_reach_their_optimum_in_a_few_copies_of_the_factor():
    counts = np.random.default_rng(0).integers(1, 9, (200_000, 4)).astype(float)
    tracemalloc.start()
    try:
        # Components that share no cell: the best shares are those of the counts.
        shares, masses = fit_shares(lambda rows: counts * (rows > 0), *counts.shape)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(shares * masses[:, None], counts, rtol=1e-3)
    assert peak < 7.5 * counts.nbytes
