import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest

from swiftdask.costs.base import DenseCost, NeighbourCost, identity
from swiftdask.costs.resolve import resolve_costs
from swiftdask.costs.structure import Band, Groups
from swiftdask.native.arrays import frozen
from swiftdask.runners.base import take_rows
from swiftdask.runners.threads import ThreadRunner
from swiftdask.tensor.blocks import single_block
from swiftdask.tensor.conversion import as_tensor
from swiftdask.transport import band, choice, dense, forest, gibbs, graph
from swiftdask.transport.accuracy import Accuracy
from swiftdask.transport.contraction import NO_MODE, TransportSettings, TransportWork
from swiftdask.transport.relaxation import Relaxation
from tests import reference
from tests.fixtures.exposures import KINDS, random_exposure

DATA, COSTS, FACTORS = reference.random_problem((14, 19, 11), rank=18)
(BLOCK,) = as_tensor(DATA).blocks(1)
LAM = (1, 10)
PRECISIONS = [np.float32, np.float64]


@dataclass(frozen=True, eq=False)
class StructuredCost(DenseCost):
    structure: object = None


def grouped_cost(kind, size, n_columns, rng):
    """Return a cost with groups, whose matrix is written out from their definition."""
    count = 12
    of = np.r_[
        rng.integers(1, count, size=size), rng.integers(count + 2 * (kind == "flat"), size=n_columns - size)
    ]
    indices = of[:size], of, np.r_[:size, [-1] * (n_columns - size)].astype(int), count
    if kind == "flat":  # Half of the groups are free within, and some have no index of the model.
        table = rng.random((count + 2, count))
        np.fill_diagonal(table, table.diagonal() * (np.arange(count) % 2))
        groups, matrix = Groups(*indices, table.__getitem__), table[of][:, of[:size]].T.copy()
    else:
        parents, heights, lines = np.zeros(count, int), np.ones(count), [{0}]
        for node in range(1, count):
            parents[node] = rng.integers(node)
            heights[node] = heights[parents[node]] * rng.choice([0, 0.5, 0.8, 0.8, 1])
            lines.append(lines[parents[node]] | {node})
        table = np.array([[heights[max(a & b)] for a in lines] for b in lines])
        groups, matrix = Groups(*indices, table.__getitem__, parents, heights), table[of[:size]][:, of]
    np.fill_diagonal(matrix, 0)
    return StructuredCost(matrix, structure=groups)


def band_cost(size, n_columns, width, rng):
    """Return a cost round a cycle of shuffled indices, whose matrix is written out from the band."""
    order, starts = rng.permutation(size).astype(np.int32), rng.integers(size, size=n_columns, dtype=np.int32)
    costs, matrix = np.minimum(1.2 * rng.random((n_columns, width)), 1), np.ones((size, n_columns))
    for j, start in enumerate(starts):
        matrix[order[(start + np.arange(width)) % size], j] = costs[j]
    return StructuredCost(matrix, structure=Band(order, starts, costs, 1.0))


def graph_cost(size, n_columns, rng):
    neighbours = ((np.arange(n_columns)[:, None] + np.arange(3)) % size).astype(np.int32)
    return NeighbourCost(neighbours, rng.random((n_columns, 3)), n_unseen=n_columns - size)


def contribution(cost, rho=10, precision=np.float64, block=BLOCK, state=None, only=None, factors=FACTORS):
    work = TransportWork([None, cost, None], [None, Relaxation.of(rho, LAM), None])
    rows = work.rows(block)
    return work(
        block,
        rows,
        list(map(frozen, take_rows(factors, rows))),
        TransportSettings(1e-9, only, precision),
        state,
    )


def assert_matches_reference(data, factors, mode, cost, rho, exposure=None, weights=1.0):
    """Check a sweep's sums, each component's share of Δ, against dense plans."""
    model, matrix, deltas = reference.reconstruct(factors), cost.to_dense(), []
    for a, b in zip(reference.fibres(model * weights, mode), reference.fibres(data, mode), strict=True):
        a = a[: cost.size]
        delta = reference.optimal_plan(a, b, matrix, rho, LAM).sum(1) if b.any() and a.any() else 0 * a
        deltas.append(np.pad(delta, (0, len(b) - len(a))))
    ratios = np.moveaxis(np.reshape(deltas, np.moveaxis(data, mode, -1).shape), -1, mode) / model
    operands = [part for axis, factor in enumerate(factors) for part in (factor, [axis, data.ndim])]

    costs = [cost if axis == mode else None for axis in range(data.ndim)]
    work = TransportWork(costs, [Relaxation.of(rho, LAM)] * data.ndim, exposure)
    for precision in PRECISIONS:
        with ThreadRunner(1) as runner:
            found = runner.sweep(work, as_tensor(data).blocks(mode))(
                factors, TransportSettings(1e-10, None, precision)
            )
        assert found.totals[0] == pytest.approx(np.sum(deltas), rel=1e-5)
        for axis in range(data.ndim):
            expected = np.einsum(ratios, range(data.ndim), *operands, [axis, data.ndim])
            np.testing.assert_allclose(
                found.sums[axis], expected, 2e-4 + 5 * rho * np.finfo(precision).eps, 1e-9
            )
    return work.passes[mode]


@pytest.mark.parametrize("rho", [10, 104, 400, 1000])
def test_sums_are_each_components_share_of_delta(rho):
    assert_matches_reference(DATA[:5], [FACTORS[0][:5], *FACTORS[1:]], 1, DenseCost(COSTS[1]), rho)


def test_long_products_are_made_in_chunks(monkeypatch):
    monkeypatch.setattr(dense, "_PRODUCT_TERMS", 1)
    data, costs, factors = reference.random_problem((40, 37), density=0.1)
    assert_matches_reference(data, factors, 1, DenseCost(costs[1]), 10)


@pytest.mark.parametrize("rho", [0.5, 10, 104, 390])
@pytest.mark.parametrize("kind", ["flat", "tree"])
def test_groups_match_their_matrix_with_unseen_labels(only, kind, rho):
    only(forest.ForestPass)
    for seed in range(3):
        data, _, factors = reference.random_problem((8, 75), seed=seed)
        rng = np.random.default_rng(seed)
        data *= rng.random(data.shape) < np.linspace(0.05, 1, 8)[:, None]
        assert_matches_reference(data, factors, 1, grouped_cost(kind, 70, 75, rng), rho)


@pytest.mark.parametrize("kind", ["flat", "tree"])
@pytest.mark.parametrize("solver", [forest.ForestPass, dense.GroupedPass])
def test_labels_that_share_a_pool_match_their_matrix(only, kind, solver):
    only(solver)
    rng = np.random.default_rng(0)
    pools, pool_of = grouped_cost(kind, 20, 24, rng), rng.integers(24, size=60)
    groups = pools.structure
    pooled = replace(groups, of_data=groups.of_data[pool_of], homes=groups.homes[pool_of])
    data, _, factors = reference.random_problem((5, 60))
    assert_matches_reference(data, factors, 1, StructuredCost(pools.matrix[:, pool_of], structure=pooled), 5)


@pytest.mark.parametrize("rho", [0.5, 10, 1000])
@pytest.mark.parametrize(("size", "width"), [(50, 9), (20, 20), (37, 1)])
def test_a_band_matches_its_matrix(only, size, width, rho):
    only(band.BandPass)
    rng = np.random.default_rng(0)
    data, _, factors = reference.random_problem((6, size + 3), density=1)
    data *= rng.random(data.shape) < np.linspace(0.05, 1, 6)[:, None]
    assert_matches_reference(data, factors, 1, band_cost(size, size + 3, width, rng), rho)


@pytest.mark.parametrize("rho", [0.5, 10, 1000])
@pytest.mark.parametrize("solver", [graph.GraphPass, dense.DensePass])
def test_a_graph_with_rows_of_unequal_length_matches_its_matrix(only, solver, rho):
    only(solver)
    rng = np.random.default_rng(0)
    others = np.array([rng.permutation(np.delete(np.arange(150), j))[:20] for j in range(150)])
    lengths = rng.choice([0, 1, 3, 20], 150, p=[0.7, 0.2, 0.08, 0.02])
    costs = np.where(np.arange(20) < lengths[:, None], 5 * rng.random(others.shape), np.inf)
    data, _, factors = reference.random_problem((30, 150), rank=18, density=1)
    data *= rng.random(data.shape) < np.geomspace(0.01, 0.6, 30)[:, None]
    assert_matches_reference(data, factors, 1, NeighbourCost.of(others, costs, "chance"), rho)


@pytest.mark.parametrize("name", ["line", "cycle"])
def test_a_band_agrees_with_the_dense_pass_on_shifted_peaks(only, name):
    rng, points = np.random.default_rng(0), np.arange(300)
    peaks = np.exp(-(((points - rng.uniform(0, 300, (8, 1)) - np.array([0, 6, 25])[:, None, None]) / 4) ** 2))
    tensor = as_tensor(np.maximum(peaks.sum(axis=1) + rng.normal(0, 0.01, (3, 300)), 0))
    factors, found = [np.ones((3, 1)), 1e-3 + (rng.random(8) @ peaks[0])[:, None]], []
    with ThreadRunner(1) as runner:
        costs = resolve_costs({1: name}, tensor, runner)
        for solver in band.BandPass, dense.DensePass:
            only(solver)
            work = TransportWork(costs, [Relaxation.of(costs[1].proposed_rho, (1, 100))] * 2)
            found.append(runner.sweep(work, tensor.blocks(1))(factors, TransportSettings(1e-11)))
    assert found[0].totals[:2] == pytest.approx(found[1].totals[:2], rel=1e-10)
    np.testing.assert_allclose(found[0].sums[1], found[1].sums[1], rtol=1e-4)


def test_entries_that_share_no_cell_need_no_solver(only):
    only(graph.GraphPass)
    data, _, factors = reference.random_problem((90, 9, 30))
    cost = NeighbourCost.of((np.arange(30)[:, None] + 1) % 30, np.ones((30, 1)), "the next")
    assert_matches_reference(data[:2] * (np.arange(30) % 2), [factors[0][:2], *factors[1:]], 2, cost, 10)
    (block,) = as_tensor(data * (np.arange(30) % 2)).blocks(2)
    work = TransportWork([None, None, cost], [Relaxation.of(10, LAM)] * 3)
    rows = work.rows(block)
    totals = work(block, rows, take_rows(factors, rows), TransportSettings(1e-9), None).totals
    assert work.summarise(totals).evaluations == 0


def test_a_graph_in_which_most_moves_are_allowed_takes_the_dense_pass():
    def chosen(size, lengths):
        others = (np.arange(size)[:, None] + np.arange(1, 31)) % size
        cost = NeighbourCost.of(others, np.where(np.arange(30) < lengths, 1.0, np.inf), "chance")
        return type(choice.choose_pass(cost, Relaxation.of(10, LAM)))

    assert chosen(50, np.full((50, 1), 30)) is dense.DensePass
    assert chosen(5000, np.full((5000, 1), 30)) is graph.GraphPass
    assert chosen(200, 30 * np.eye(200, 1)) is graph.GraphPass


def test_groups_too_sharp_for_a_forest_take_the_dense_pass():
    data, _, factors = reference.random_problem((4, 40))
    cost = grouped_cost("tree", 40, 40, np.random.default_rng(0))
    assert type(assert_matches_reference(data, factors, 1, cost, 1000)) is dense.GroupedPass


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("structure", ["matrix", "sharp", "tree", "graph", "band"])
def test_exposure_multiplies_the_model(only, kind, structure):
    only(
        {"tree": forest.ForestPass, "graph": graph.GraphPass, "band": band.BandPass}.get(
            structure, dense.DensePass
        )
    )
    rng = np.random.default_rng(0)
    for shape, mode in [((4, 30), 1), ((30, 3), 0), ((3, 30, 2), 1), ((2, 2, 2, 30), 3)]:
        data, _, factors = reference.random_problem(shape)
        exposure, weights = random_exposure(kind, shape, rng)
        cost = {
            "tree": grouped_cost("tree", 27, 30, rng),
            "graph": graph_cost(27, 30, rng),
            "band": band_cost(27, 30, 5, rng),
        }.get(structure, DenseCost(rng.random((27, 30))))
        if structure == "graph":  # The reference wants an observed cell within reach of every entry.
            is_reached = np.isfinite(cost.to_dense()).T @ np.moveaxis(weights, mode, -2)[..., :27, :] > 0
            data *= np.moveaxis(is_reached, -2, mode)
        rho = 200 if structure == "sharp" else 10
        assert_matches_reference(data * (weights > 0), factors, mode, cost, rho, exposure, weights)


def test_a_unit_scales_the_plans_with_the_data():
    def mass(scale):
        work = TransportWork([None, DenseCost(COSTS[1]), None], [Relaxation(2, 1, 10, scale)] * 3)
        (block,) = as_tensor(DATA * scale).blocks(1)
        return work(
            block, work.rows(block), [FACTORS[0] * scale, *FACTORS[1:]], TransportSettings(1e-9), None
        ).totals[0]

    assert mass(1e6) == pytest.approx(1e6 * mass(1.0), rel=1e-8)


@pytest.mark.parametrize("rho", [0.7, 10, 100, 200])
@pytest.mark.parametrize("lam", [1, (1, 100)])
@pytest.mark.parametrize("is_graph", [False, True])
def test_float32_keeps_within_the_tolerance_that_it_is_chosen_for(only, rho, lam, is_graph):
    only(graph.GraphPass if is_graph else dense.DensePass)
    data, costs, factors = reference.random_problem((60, 30, 40), density=0.1)
    cost = graph_cost(30, 30, np.random.default_rng(0)) if is_graph else DenseCost(costs[1])
    relaxation, (block,) = Relaxation.of(rho, lam), as_tensor(data).blocks(1)
    work = TransportWork([None, cost, None], [relaxation] * 3)
    tolerances = np.geomspace(1e-8, 2e-6, 40)
    least = min(
        tolerance
        for tolerance in tolerances
        if Accuracy.within(tolerance, relaxation).precision is np.float32
    )
    requests = (TransportSettings(1e-9, None, precision) for precision in PRECISIONS)
    single, double = (work(block, work.rows(block), factors, each, None).totals[0] for each in requests)
    assert abs(single / double - 1) * relaxation.mass_gain < least


@pytest.mark.parametrize("rho", [5, 104, 300])
@pytest.mark.parametrize("is_graph", [False, True])
def test_float32_solves_data_where_the_model_has_next_to_nothing(only, rho, is_graph):
    only(graph.GraphPass if is_graph else dense.DensePass)
    rng = np.random.default_rng(0)
    (block,) = as_tensor(rng.lognormal(0, 6, (60, 70)) * (rng.random((60, 70)) < 0.2)).blocks(1)
    factors = [np.maximum(rng.random((size, 1)) ** 60, 1e-15) for size in (60, 70)]
    cost = graph_cost(70, 70, rng) if is_graph else DenseCost(np.minimum(20 * rng.random((70, 70)), 1))
    work = TransportWork([None, cost], [Relaxation.of(rho, (0.1, 1))] * 2)
    rows = work.rows(block)
    requests = (TransportSettings(1e-6, None, precision) for precision in PRECISIONS)
    single, double = (work(block, rows, take_rows(factors, rows), each, None).totals for each in requests)
    assert single[0] == pytest.approx(double[0], rel=1e-5)
    assert single[3] < 1.5 * double[3]


@pytest.mark.parametrize("cost", [DenseCost(COSTS[1]), graph_cost(19, 19, np.random.default_rng(0))])
def test_one_modes_sums_can_be_had_alone(only, cost):
    only(graph.GraphPass if isinstance(cost, NeighbourCost) else dense.DensePass)
    whole = contribution(cost).sums
    for mode in range(3):
        (alone,) = contribution(cost, only=mode).sums.items()
        assert alone == (mode, pytest.approx(whole[mode], rel=1e-9))
    none = contribution(cost, only=NO_MODE)
    assert (none.sums, none.totals) == ({}, pytest.approx(contribution(cost).totals, rel=1e-12))


@pytest.mark.parametrize("rho", [10, 400])
def test_a_rows_sums_do_not_depend_on_the_other_rows(rho):
    whole = contribution(DenseCost(COSTS[1]), rho, np.float32, only=0).sums[0]
    for row in range(14):
        factors = [FACTORS[0] * (np.arange(14) == row)[:, None], *FACTORS[1:]]
        alone = contribution(DenseCost(COSTS[1]), rho, np.float32, only=0, factors=factors).sums[0]
        np.testing.assert_allclose(alone[row], whole[row], rtol=1e-12)
        assert np.count_nonzero(alone.any(axis=1)) == 1


def test_work_repeats_exactly_and_writes_to_no_argument():
    state = frozen(contribution(DenseCost(COSTS[1].T)).state)
    before = state.copy()
    once, twice = (contribution(DenseCost(frozen(COSTS[1])), state=state) for _ in range(2))
    np.testing.assert_array_equal(state, before)
    np.testing.assert_equal(vars(once), vars(twice))


def test_a_factor_that_was_changed_in_place_is_read_again():
    cost, factors = DenseCost(COSTS[1]), [factor.copy() for factor in FACTORS]
    work, request = TransportWork([None, cost, None], [Relaxation.of(10, LAM)] * 3), TransportSettings(1e-9)
    work(BLOCK, work.rows(BLOCK), factors, request, None)
    factors[1][3] *= 2
    again = work(BLOCK, work.rows(BLOCK), factors, request, None)
    np.testing.assert_equal(again.sums, contribution(cost, factors=factors).sums)


def test_a_warm_start_saves_evaluations():
    cold = contribution(DenseCost(COSTS[1]))
    warm = contribution(DenseCost(COSTS[1]), state=cold.state)
    assert warm.totals[3] < 1.2 * BLOCK.n_fibres < cold.totals[3] / 3


@pytest.mark.parametrize("cost", [DenseCost(COSTS[1]), identity(19)])
def test_an_empty_block_adds_nothing(cost):
    empty = single_block([np.empty(0, np.int32)] * 3, np.empty(0), 1)
    result = contribution(cost, block=empty)
    assert not any(part.any() for part in [result.totals, *result.sums.values()])


@pytest.mark.parametrize("most_entries", [300, 10**6])
@pytest.mark.parametrize("rho", [10, 400])
def test_a_long_kernel_is_made_in_runs_or_kept_in_float32(monkeypatch, most_entries, rho):
    whole = contribution(DenseCost(COSTS[1]), rho)
    monkeypatch.setattr(gibbs, "MOST_TABLE_ENTRIES", most_entries)
    monkeypatch.setattr(gibbs, "SHORT_LENGTH", 10)
    monkeypatch.setattr(gibbs, "_BATCH_ENTRIES", 75)
    in_runs = contribution(DenseCost(COSTS[1]), rho)
    assert in_runs.totals[0] == pytest.approx(whole.totals[0], rel=1e-8)
    for mode in range(3):
        np.testing.assert_allclose(in_runs.sums[mode], whole.sums[mode], rtol=1e-5)


def test_only_the_columns_that_data_need_are_made_and_only_once(monkeypatch):
    monkeypatch.setattr(gibbs, "_CHUNK_ENTRIES", 1)
    monkeypatch.setattr(gibbs, "_LEAST_CHUNK_COLUMNS", 1)
    asked, columns = [], DenseCost.columns
    monkeypatch.setattr(
        DenseCost, "columns", lambda cost, wanted: asked.extend(wanted) or columns(cost, wanted)
    )
    (block,) = as_tensor(DATA * (np.arange(19) < 4)[:, None]).blocks(1)
    work = TransportWork([None, DenseCost(COSTS[1]), None], [Relaxation.of(10, LAM)] * 3)
    rows = work.rows(block)
    for _ in range(2):
        work(block, rows, take_rows(FACTORS, rows), TransportSettings(1e-4), None)
    assert sorted(asked) == [0, 1, 2, 3]


def test_threads_share_the_making_of_a_long_table_of_four_bytes_an_entry():
    asked = []

    def columns(indices):
        asked.extend(indices)
        time.sleep(0.002)
        return np.ones((len(indices), 1024))

    precision, is_held = gibbs.storage((10**6, 1024), np.float64)
    assert (precision, is_held) == (np.float32, True)
    table = gibbs.GibbsTable(columns, (1000, 1024), 1.0, Relaxation.of(2, LAM), precision)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: table.filled(np.arange(1000)).all(), range(4)))
    assert sorted(asked) == list(range(1000))


def test_tables_do_not_travel():
    work = TransportWork([None, DenseCost(COSTS[1]), None], [Relaxation.of(10, LAM)] * 3)
    size, arguments = (
        len(pickle.dumps(work)),
        (BLOCK, work.rows(BLOCK), FACTORS, TransportSettings(1e-4), None),
    )
    here = work(*arguments)
    assert len(pickle.dumps(work)) == size
    np.testing.assert_equal(pickle.loads(pickle.dumps(work))(*arguments).sums, here.sums)


def test_a_device_has_passes_of_its_own(monkeypatch):
    class Elsewhere(dense.DensePass):
        pass

    monkeypatch.setitem(choice.DEVICES, "other", (Elsewhere,))
    work = TransportWork([None, DenseCost(COSTS[1])], [Relaxation.of(10, LAM)] * 2, device="other")
    assert type(work.passes[1]) is Elsewhere


def test_the_totals_give_the_loss_of_the_reference():
    data, costs, factors = reference.random_problem((4, 5, 3))
    rhos, model, tensor = [3, 10, 30], reference.reconstruct(factors), as_tensor(data)
    work = TransportWork(list(map(DenseCost, costs)), [Relaxation.of(rho, LAM) for rho in rhos])
    with ThreadRunner(1) as runner:
        sweep = runner.sweep(work, [block for mode in work.modes for block in tensor.blocks(mode)])
        loose, tight = (work.summarise(sweep(factors, TransportSettings(t)).totals) for t in (1e-3, 1e-10))
        raised = work.summarise(sweep([1.001 * factors[0], *factors[1:]], TransportSettings(1e-10)).totals)
    alone = [[cost if other == mode else None for other, cost in enumerate(costs)] for mode in range(3)]
    expected = sum(reference.objective(data, model, *terms, LAM) for terms in zip(alone, rhos, strict=True))
    assert 3 * (LAM[0] * model.sum() + LAM[1] * data.sum()) - tight.gain == pytest.approx(expected, rel=1e-8)
    assert loose.gain == pytest.approx(tight.gain, abs=1e-3 * tight.mass)
    assert np.log(raised.mass / tight.mass) / np.log(1.001) == pytest.approx(tight.model_power, rel=1e-4)
