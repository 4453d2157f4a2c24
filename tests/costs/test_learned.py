import tracemalloc

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import cosine_distances

import swiftdask as sd
from swiftdask.cluster.runner import DaskRunner
from swiftdask.costs import learned
from swiftdask.costs.base import NeighbourCost
from swiftdask.costs.resolve import resolve_costs
from swiftdask.tensor.conversion import as_tensor


def reference_vectors(dense, mode, vectors):
    if vectors == "fibres":
        return np.moveaxis(dense, mode, 0).reshape(dense.shape[mode], -1)

    def weighed(other):
        counts = dense.sum(axis=tuple(set(range(1, dense.ndim)) - {other}))
        return counts > 0 if vectors == "presence" else TfidfTransformer().fit_transform(counts).toarray()

    return weighed(mode).T if mode else np.hstack([weighed(other) for other in range(1, dense.ndim)])


@pytest.mark.parametrize("vectors", ["presence", "tfidf", "fibres"])
def test_cosine_costs_match_scikit_learn(resolve, straddling, vectors):
    graphs = resolve(sd.costs.Neighbours(vectors, k=100), straddling)
    for mode, (cost, graph) in enumerate(zip(resolve(vectors, straddling), graphs, strict=True)):
        expected = cosine_distances(reference_vectors(straddling.to_dense(), mode, vectors))
        np.testing.assert_allclose(cost.to_dense(), expected, atol=1e-12)
        np.testing.assert_allclose(graph.to_dense(), np.where(expected < 1, expected, np.inf), atol=1e-6)


def test_a_full_embedding_keeps_the_tfidf_cosines(resolve, straddling):
    pairs = zip(resolve("embedding", straddling), resolve("tfidf", straddling), strict=True)
    for embedded, plain in pairs:
        np.testing.assert_allclose(embedded.to_dense(), plain.to_dense(), atol=1e-9)


def test_an_embedding_joins_indices_that_keep_the_same_company(resolve):
    topic = [[1, 1, 0], [1, 0, 1]]
    tensor = as_tensor(np.kron(np.eye(2), topic))
    assert resolve("presence", tensor)[1].to_dense()[1, 2] == 1
    embedded = resolve(sd.costs.Embedding(2), tensor)[1].to_dense()
    np.testing.assert_allclose(embedded, 1 - np.kron(np.eye(2), np.ones((3, 3))), atol=1e-9)


@pytest.mark.parametrize("costs", ["cosine", "tfidf", "fibres", "embedding", "neighbours"])
def test_costs_are_the_same_on_any_threads_and_on_a_cluster(resolve, straddling, client, costs):
    with DaskRunner(client) as runner:
        on_cluster = resolve_costs(costs, straddling, runner)
    on_threads = [resolve(costs, straddling, threads=count) for count in (1, 3)]
    for remote, one, three in zip(on_cluster, *on_threads, strict=True):
        np.testing.assert_array_equal(three.to_dense(), one.to_dense())
        np.testing.assert_allclose(remote.to_dense(), one.to_dense(), atol=1e-12)


@pytest.mark.parametrize("costs", ["auto", "cosine", "tfidf", "fibres", "embedding"])
def test_long_modes_get_neighbours_and_no_matrix(resolve, straddling, costs):
    resolve(sd.costs.Neighbours("embedding" if costs == "embedding" else "cosine"), straddling)  # Imports.
    shape = (12, 30_000, 30_000)
    tensor = sd.SparseTensor(np.random.default_rng(0).integers(shape, size=(100, 3)), np.ones(100), shape)
    tracemalloc.start()
    resolved = resolve(costs, tensor)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert all(isinstance(cost, NeighbourCost) and cost.costs.size <= 30_000 * 16 for cost in resolved[1:])


@pytest.mark.parametrize(("vectors", "mode"), [("presence", 0), ("presence", 1), ("fibres", 1)])
def test_large_vectors_are_sampled_and_still_find_the_groups(monkeypatch, resolve, vectors, mode):
    groups = np.arange(300) % 10
    dense = (groups[:, None] == groups) & (np.random.default_rng(0).random((300, 300)) < 0.9)
    gathered, search = [], learned.nearest_rows
    monkeypatch.setattr(learned, "MOST_GATHERED", 4000)
    monkeypatch.setattr(
        learned, "nearest_rows", lambda rows, *rest: gathered.append(rows.nnz) or search(rows, *rest)
    )
    graph = resolve({1: "uniform", mode: sd.costs.Neighbours(vectors)}, as_tensor(dense))[mode]
    assert gathered[0] == pytest.approx(4000, rel=0.2)
    assert np.isfinite(graph.costs).all()
    assert (groups[graph.neighbours] == groups[:, None]).all()


@pytest.mark.parametrize("size", [6, 5000])
def test_auto_does_not_make_moves_free_on_dense_data(resolve, size):
    column = resolve("auto", as_tensor(np.ones((3, size))))[1].columns(np.array([0]))[0]
    assert column[0] == 0
    assert column[1:].min() > 9.99


@pytest.mark.parametrize("size", [50, 600, 5000])
def test_auto_keeps_only_the_moves_that_are_clearly_nearer_than_chance(resolve, size):
    held = np.zeros((2000, size))
    held[:, :2] = np.random.default_rng(0).random((2000, 2)) < 0.9  # Common, and near by chance.
    held[:200, 2] = held[20:220, 3] = 1  # Nine in ten of their samples hold both.
    held[:, 4:6] = 1
    held[300:305, 6:8] = 1  # Twins, but in only five samples.
    held[400:600, 8] = held[520:720, 9] = 1  # Surely related, but too far apart to carry mass.
    held[np.arange(10, size) % 2000, np.arange(10, size)] = 1
    graph = resolve("auto", as_tensor(held))[1].structure
    labels, slots = np.nonzero(np.isfinite(graph.costs[:, 1:]))
    assert (labels.tolist(), graph.neighbours[labels, slots + 1].tolist()) == ([2, 3], [3, 2])
    np.testing.assert_allclose(graph.costs[labels, 1], 10 * (0.1 + 1 / 2000) / (0.9 + 1 / 2000))


def test_auto_does_not_relate_labels_because_many_samples_are_empty(resolve):
    held = np.random.default_rng(0).random((1000, 4)) < 0.8
    held[500:] = False
    assert resolve("auto", as_tensor(1.0 * held))[1].structure.reach == 1


def test_auto_finds_the_same_moves_by_a_search_as_by_a_matrix(resolve):
    # Each of 2,100 pairs of labels has 40 samples of its own, and one label of each odd pair lacks two.
    pairs = np.repeat(np.arange(2100), 40)
    samples, is_held = np.arange(len(pairs)), np.arange(len(pairs)) % 40 < 40 - 2 * (pairs % 2)
    cells = np.r_[np.c_[samples, 2 * pairs], np.c_[samples, 2 * pairs + 1][is_held]]
    long = sd.SparseTensor(cells, np.ones(len(cells)), (len(pairs), 4200))
    searched, summed = (resolve("auto", each)[1] for each in (long, long.sel(mode1=list(range(100)))))
    np.testing.assert_array_equal(searched.neighbours[:, 1], np.arange(4200) ^ 1)
    np.testing.assert_allclose(searched.costs[:100], summed.costs, atol=0.01)


def test_auto_does_not_look_at_the_values(resolve, straddling):
    other = straddling.with_values(np.random.default_rng(0).lognormal(0, 3, straddling.nnz))
    for first, second in zip(resolve("auto", straddling)[1:], resolve("auto", other)[1:], strict=True):
        np.testing.assert_array_equal(first.to_dense(), second.to_dense())
