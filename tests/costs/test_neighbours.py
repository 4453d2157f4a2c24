import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity

from swiftdask.costs import Features, Haversine, Hierarchy, Neighbours, Sets, neighbours
from swiftdask.costs.base import NeighbourCost
from swiftdask.runners.threads import ThreadRunner

RNG = np.random.default_rng(0)
CODES = [f"{a}{b}{c}" for a in "ABCD" for b in "xyz" for c in "01234"]


def assert_well_formed(graph):
    own = np.arange(graph.size)[:, None]
    assert (graph.structure.neighbours[:, :1] == own).all()
    np.testing.assert_array_equal(
        graph.structure.neighbours[:, 1:] == own, np.isinf(graph.structure.costs[:, 1:])
    )
    assert np.isfinite(graph.to_dense()).sum() == np.isfinite(graph.structure.costs).sum()


@pytest.mark.parametrize("k", [1, 7, 1000])
@pytest.mark.parametrize(
    ("entry", "unrelated"),
    [
        (RNG.random((60, 60)), np.inf),
        (Features(RNG.integers(3, size=(60, 2)), "euclidean"), np.inf),
        (Features(RNG.normal(size=(60, 20)), "euclidean"), np.inf),
        (Features(RNG.normal(size=(60, 3)) * (np.arange(60) % 9 > 0)[:, None]), 1),
        (Features(RNG.normal(size=(60, 20))), 1),
        (Haversine(RNG.uniform(-90, 90, (60, 2))), np.inf),
        ("line", np.inf),
        (Hierarchy(), 1),
    ],
)
def test_a_graph_holds_the_cheapest_moves_of_its_cost(cost_for, entry, unrelated, k):
    labels = CODES if isinstance(entry, Hierarchy) else 60
    full, graph = cost_for(entry, labels).to_dense(), cost_for(Neighbours(entry, k), labels)
    assert_well_formed(graph)
    allowed = np.isfinite(graph.to_dense())
    np.testing.assert_allclose(graph.to_dense()[allowed], full[allowed], atol=1e-6)
    moves = np.where((full < unrelated) & ~np.eye(60, dtype=bool), full, np.inf)
    np.testing.assert_allclose(
        graph.structure.costs[:, 1:], np.sort(moves, axis=0)[: min(k, 60) - 1].T, atol=1e-6
    )


def test_a_search_on_a_tenth_of_the_steps_finds_most_neighbours(monkeypatch):
    rng, size = np.random.default_rng(0), 2000
    law = 1 / np.arange(5, size + 5) ** 1.3
    draws = [[rng.choice(rng.permutation(size), 15_000, p=law / law.sum()) for _ in "ij"] for _ in range(4)]
    rows = scipy.sparse.csr_array((np.ones(60_000), np.hstack(draws)), shape=(size, size)).sign()
    lengths = rows.sum(axis=0)
    monkeypatch.setattr(neighbours, "_BASE_STEPS", lengths @ lengths // 10)
    monkeypatch.setattr(neighbours, "_STEPS_PER_ENTRY", 1)
    monkeypatch.setattr(neighbours, "_STEPS_PER_TASK", 2**15)
    graphs = []
    for threads in (1, 3):
        with ThreadRunner(threads) as runner:
            graphs.append(NeighbourCost.of(*neighbours.nearest_rows(rows, 15, runner), "cosine"))
    np.testing.assert_array_equal(graphs[0].neighbours, graphs[1].neighbours)
    assert_well_formed(graphs[0])

    cosines = cosine_similarity(rows) * (1 - np.eye(size))
    found = np.take_along_axis(cosines, graphs[0].neighbours[:, 1:], axis=1)
    np.testing.assert_allclose(np.maximum(1 - graphs[0].costs[:, 1:], 0), found, atol=1e-6)
    assert 0.8 < found.sum() / np.sort(cosines)[:, -15:].sum() < 1


def test_a_search_by_cells_finds_most_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "_COMPARED_POINTS", 500)
    monkeypatch.setattr(neighbours, "_CELL_POINTS", 32)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 16))[rng.integers(30, size=3000)] + 0.5 * rng.normal(size=(3000, 16))
    with ThreadRunner(2) as runner:
        found, distances = neighbours.nearest_points(points, 10, runner)
    exact = cdist(points, points)
    np.testing.assert_allclose(distances, np.take_along_axis(exact, found, axis=1))
    assert (distances > 0).all()
    assert np.mean(distances <= np.sort(exact)[:, [10]] + 1e-9) > 0.9


def test_a_graph_with_an_index_out_of_range_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="within its mode"):
        NeighbourCost(np.array([[0, 2], [1, 0]], dtype=np.int32), np.zeros((2, 2)))


@pytest.mark.parametrize(
    "entry",
    [
        Sets(["a", "a|b"] * 150),
        Features(np.eye(2)[np.arange(300) % 2]),
        Features(np.eye(9)[np.arange(300) % 2]),
        Features(np.zeros((300, 1)), "euclidean"),
        np.zeros((300, 300)),
    ],
)
def test_indices_in_one_place_do_not_all_choose_the_same_neighbours(cost_for, entry):
    graph = cost_for(Neighbours(entry, 5), 300)
    assert_well_formed(graph)
    graph = graph.structure
    np.testing.assert_allclose(graph.costs, 0, atol=1e-6)
    assert np.bincount(graph.neighbours.ravel()).max() < 50
