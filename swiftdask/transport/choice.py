"""The choice of a pass, by the device, the type of a cost's structure and the time that each would take."""

from swiftdask.costs.base import Cost
from swiftdask.costs.parts import Parts
from swiftdask.costs.structure import Form
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.band import BandPass
from swiftdask.transport.compiled import CompiledPass
from swiftdask.transport.dense import DensePass, GroupedPass
from swiftdask.transport.forest import ForestPass
from swiftdask.transport.graph import GraphPass
from swiftdask.transport.parts import PartsPass
from swiftdask.transport.passes import Pass
from swiftdask.transport.relaxation import Relaxation

DEVICES: dict[str, tuple[type[CompiledPass], ...]] = {
    "cpu": (GraphPass, BandPass, ForestPass, GroupedPass, DensePass)
}
"""Each device's passes. Of two that are equally fast, the first is taken."""


def choose_pass(cost: Cost, relaxation: Relaxation, device: str = "cpu") -> Pass:
    """Return the fastest pass for a cost. All give the same result, to the accuracy that is asked for."""
    structure = cost.structure
    if isinstance(structure, Parts):
        parts = zip(structure.costs, structure.rhos, strict=True)
        passes = [choose_pass(own, relaxation._replace(rho=rho), device) for own, rho in parts]
        return PartsPass(cost, relaxation, passes)
    matching = (each for each in DEVICES[device] if isinstance(structure, each.structure))
    able, typical = (each for each in matching if each.can_solve(cost, relaxation)), _typical(*cost.shape)
    return min(able, key=lambda each: each.built_demand(cost, typical).nanoseconds)(cost, relaxation)


def estimate_demand(form: Form, workload: Workload, device: str = "cpu") -> Demand:
    """Return the time and the memory of a sweep under a cost without parts, before that is built."""
    able, typical = (each for each in DEVICES[device] if each.takes(form)), _typical(*workload[:2])
    demand = min(able, key=lambda each: each.demand(form, typical).nanoseconds).demand(form, workload)
    return demand._replace(cost_bytes=demand.cost_bytes + form.source_bytes)


def _typical(size: int, n_columns: int) -> Workload:
    """Return the fibre on which passes are compared.

    The choice then depends on the cost alone, so a sample's row cannot change with the other samples that are
    transformed with it.
    """
    return Workload(size, n_columns, blocks=1, fibres=1, nnz=min(10, n_columns), rank=16)
