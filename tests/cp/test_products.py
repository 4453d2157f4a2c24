import numpy as np
import pytest

from swiftdask.cp.model import CPModel
from swiftdask.cp.products import Products
from swiftdask.runners.base import take_rows
from swiftdask.solver.baselines.cell_sampling import draw_cells
from tests.solver.baselines import dense


@pytest.mark.parametrize("shape", [(2, 3), (7, 5, 6), (2, 3, 4, 5), (2, 1, 3, 4, 5)])
@pytest.mark.parametrize("rank", [1, 16, 17, 40])
def test_products_match_dense_ones_along_every_mode(shape, rank):
    array = dense.counts(shape, mean=1.0)
    factors = [factor - 0.5 for factor in dense.random_factors(shape, rank)]
    for fibre_mode in range(len(shape)):
        (block,) = dense.sparse(array).blocks(fibre_mode)
        products = Products(block, take_rows(factors, block.rows))
        cells = tuple(block.column(mode) for mode in range(len(shape)))
        np.testing.assert_allclose(products.model_values(), dense.full(factors)[cells], atol=1e-13)
        together = products.mttkrp(block.values)
        for mode, rows in enumerate(block.rows):
            np.testing.assert_allclose(together[mode], dense.mttkrp(array, factors, mode)[rows], atol=1e-12)
            (alone,) = products.mttkrp(block.values, mode).values()
            np.testing.assert_allclose(alone, together[mode], atol=1e-12)


@pytest.mark.parametrize("saturation", [1.0, 1e-10])
def test_sampled_cells_estimate_each_cell_without_bias(saturation):
    rng = np.random.default_rng(0)
    model = CPModel.from_factors(dense.random_factors((3, 4, 2), 2), 20.0)
    stood_for = np.zeros((3, 4, 2))
    for _ in range(3000):
        cells = draw_cells(model, saturation, 20, rng)
        np.add.at(stood_for, tuple(cells.column(mode) for mode in range(3)), cells.values / 3000)
    np.testing.assert_allclose(stood_for, 1, rtol=0.15)
    assert stood_for.mean() == pytest.approx(1, rel=0.02)


def test_sampled_cells_find_the_mass_of_a_very_sparse_model():
    columns = [np.roll(1 / np.arange(1, 30_001) ** 2, shift) for shift in (0, 500)]
    model = CPModel.from_factors([np.column_stack(columns)] * 3)
    cells = draw_cells(model, 1.0, 4096, np.random.default_rng(0))
    estimate = cells.values @ Products(cells, model.weighted_factors()).model_values()
    assert estimate == pytest.approx(model.weights.sum(), rel=0.03)
