"""The choice of a pass, by the device and by the type of a cost's structure."""

from swiftdask.costs.base import Cost
from swiftdask.costs.structure import Form
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.compiled import CompiledPass
from swiftdask.transport.dense import DensePass
from swiftdask.transport.forest import ForestPass
from swiftdask.transport.graph import GraphPass
from swiftdask.transport.passes import Pass
from swiftdask.transport.relaxation import Relaxation

DEVICES: dict[str, tuple[type[CompiledPass], ...]] = {"cpu": (GraphPass, ForestPass, DensePass)}
"""Each device's passes, in the order of preference."""


def choose_pass(cost: Cost, relaxation: Relaxation, device: str = "cpu") -> Pass:
    """Return the cheapest pass for a cost. All give the same result, to the accuracy that is asked for."""
    structure = cost.structure
    able = (candidate for candidate in DEVICES[device] if isinstance(structure, candidate.structure))
    return next(candidate for candidate in able if candidate.can_solve(cost, relaxation))(cost, relaxation)


def estimate_demand(form: Form, workload: Workload, device: str = "cpu") -> Demand:
    """Return the time and the memory of a sweep under a cost that has not been built yet."""
    return next(candidate for candidate in DEVICES[device] if form.kind in candidate.kinds).demand(
        form, workload
    )
