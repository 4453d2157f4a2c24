import pytest

from swiftdask.cluster.cost_model import CostModel, Machines, ModeWork
from swiftdask.runners.demand import Demand


def claims(samples, nnz, machines, **options):
    modes = {1: ModeWork(Demand(400.0 * nnz, 1000, 8e6, 12e6), nnz // 500_000, nnz // 10, nnz)}
    return CostModel((samples, 1000, 500), 16, modes, machines, **options)


def test_workers_stream_what_they_cannot_hold():
    small, large = (claims(10**6, nnz, Machines(2, 2, 2 * 10**9)) for nnz in (10**7, 10**10))
    assert (small.share_outside("blocks"), small.share_outside("warm starts")) == (0, 0)
    assert min(large.share_outside("blocks"), large.share_outside("warm starts")) > 0.9
    assert sum(large.worker_bytes().values()) < 0.8 * 2 * 10**9


def test_with_the_rows_on_the_workers_the_driver_does_not_grow_with_the_samples():
    machines, options = (
        Machines(1000, 125, 16 * 10**9, 1e9),
        {"is_partitioned": True, "returns_samples": False},
    )
    few, many = (claims(samples, 100 * samples, machines, **options) for samples in (10**6, 10**8))
    assert few.driver_bytes() == many.driver_bytes()
    for purpose in ("the driver", "the network", "scheduling"):
        assert 0 < few.seconds()[purpose] == many.seconds()[purpose]
    assert claims(10**8, 10**10, machines).seconds()["the network"] > 100 * many.seconds()["the network"]


@pytest.mark.parametrize(
    ("workers", "labels", "milliseconds"), [(2, 1500, 14), (32, 1500, 119), (32, 15_000, 310)]
)
def test_a_round_takes_about_as_long_as_was_measured(workers, labels, milliseconds):
    """The times are the driver's and the scheduler's, from `python -m benchmarks.cost_model rounds`."""
    modes = {1: ModeWork(Demand(0, labels), blocks=workers, fibres=0, nnz=0)}
    machines = Machines(workers, workers, 10**12, slowness=0.6)  # That machine was faster than the reference.
    seconds = CostModel((workers, labels), 16, modes, machines).seconds()
    assert milliseconds / 2 < 1000 * (seconds["scheduling"] + seconds["the network"]) < 2 * milliseconds
