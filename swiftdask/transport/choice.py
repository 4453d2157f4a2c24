"""The choice of a pass, by the device, the type of a cost's structure and the time that each would take."""

from collections.abc import Callable, Iterable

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

# Passes are compared on a fibre of this kind. The choice then depends on the cost alone, so that a sample's
# row does not change with the other samples that are transformed with it.
_TYPICAL_ENTRIES, _TYPICAL_RANK = 10, 16


def choose_pass(cost: Cost, relaxation: Relaxation, device: str = "cpu") -> Pass:
    """Return the fastest pass for a cost. All give the same result, to the accuracy that is asked for."""
    structure = cost.structure
    if isinstance(structure, Parts):
        parts = zip(structure.costs, structure.rhos, strict=True)
        passes = [choose_pass(own, relaxation._replace(rho=rho), device) for own, rho in parts]
        return PartsPass(cost, relaxation, passes)
    able = (each for each in DEVICES[device] if isinstance(structure, each.structure))
    able = (each for each in able if each.can_solve(cost, relaxation))
    return _fastest(able, lambda each: each.form_of(cost), cost.shape)(cost, relaxation)


def estimate_demand(form: Form, workload: Workload, device: str = "cpu") -> Demand:
    """Return the time and the memory of a sweep under a cost without parts, before that is built."""
    able = (each for each in DEVICES[device] if each.takes(form))
    return _fastest(able, lambda _: form, (workload.size, workload.n_columns)).demand(form, workload)


def _fastest(
    candidates: Iterable[type[CompiledPass]],
    form_of: Callable[[type[CompiledPass]], Form],
    shape: tuple[int, int],
) -> type[CompiledPass]:
    typical = Workload(*shape, blocks=1, fibres=1, nnz=min(_TYPICAL_ENTRIES, shape[1]), rank=_TYPICAL_RANK)
    return min(candidates, key=lambda each: each.demand(form_of(each), typical).nanoseconds)
