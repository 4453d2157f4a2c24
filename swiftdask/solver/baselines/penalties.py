"""The penalties of Supervised CP and Similarity-based CP (Kim, El-Kareh, Sun, Yu and Jiang, 2017)."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import scipy.sparse
import scipy.special

from swiftdask.costs.base import Cost
from swiftdask.native.arrays import Floats, Offsets
from swiftdask.runners.base import Runner

_REGRESSION_STEPS = 5


class Penalty(Protocol):
    """A smooth function of one factor, and of parameters of its own."""

    def refit(self, factor: Floats, parameters: Floats | None) -> Floats:
        """Return parameters that make the penalty no larger, or with None, those to start from."""

    def evaluate(self, factor: Floats, parameters: Floats) -> tuple[float, Floats]:
        """Return the penalty, and its gradient in the factor."""


@dataclass(frozen=True, eq=False)
class OutcomePenalty:
    """`strength` times the mean loss of a softmax regression of outcomes on a factor's rows.

    Its parameters are the (rank + 1, classes) coefficients, with the intercepts last.

    Attributes
    ----------
    rows, classes
        The rows that have an outcome, and the number of each one's class, from zero.
    """

    rows: Offsets
    classes: Offsets
    strength: float

    def refit(self, factor: Floats, parameters: Floats | None) -> Floats:
        if parameters is None:
            return np.zeros((factor.shape[1] + 1, self.classes.max() + 1))
        design = np.column_stack([factor[self.rows], np.ones(len(self.rows))])
        # A softmax's curvature is at most 1/2, so these steps cannot overshoot, whatever the columns' scales.
        inverse = 2 * np.linalg.pinv(design.T @ design, hermitian=True)
        for _ in range(_REGRESSION_STEPS):
            parameters = parameters - inverse @ (design.T @ self._errors(design @ parameters)[1])
        return parameters

    def evaluate(self, factor: Floats, parameters: Floats) -> tuple[float, Floats]:
        loss, errors = self._errors(factor[self.rows] @ parameters[:-1] + parameters[-1])
        weight, gradient = self.strength / len(self.rows), np.zeros(factor.shape)
        gradient[self.rows] = weight * errors @ parameters[:-1].T
        return weight * loss, gradient

    def _errors(self, scores: Floats) -> tuple[float, Floats]:
        """Return the summed loss, and its gradient in the scores."""
        truth = np.arange(len(scores)), self.classes
        logarithms = scipy.special.log_softmax(scores, axis=1)
        errors = np.exp(logarithms)
        errors[truth] -= 1
        return -float(logarithms[truth].sum()), errors


@dataclass(frozen=True, eq=False)
class SimilarityPenalty:
    """`strength` times ‖S − BBᵀ‖², for a sparse symmetric S and a factor B. It has no parameters."""

    similarity: scipy.sparse.csr_array
    strength: float

    @classmethod
    def from_cost(cls, cost: Cost, strength: float, runner: Runner) -> Self:
        """Keep each index's ⌊log₂ size⌋ + 2 largest similarities 1 − cost; symmetrise, and normalise."""
        kept = min(int(np.log2(cost.size)) + 2, cost.size)
        graph = cost.graph or cost.nearest(kept, runner)
        cheapest = np.argsort(graph.costs, axis=1, kind="stable")[:, :kept]
        values = np.maximum(1 - np.take_along_axis(graph.costs, cheapest, axis=1), 0)
        rows = np.repeat(np.arange(cost.size), cheapest.shape[1])
        columns = np.take_along_axis(graph.neighbours, cheapest, axis=1).ravel()
        directed = scipy.sparse.csr_array((values.ravel(), (rows, columns)), shape=(cost.size, cost.size))
        similarity = directed.maximum(directed.T)
        degrees = similarity.sum(axis=1)
        scaling = scipy.sparse.diags_array(np.where(degrees > 0, degrees, 1) ** -0.5)
        return cls(scaling @ similarity @ scaling, strength)

    def refit(self, factor: Floats, parameters: Floats | None) -> Floats:
        return np.empty(0)

    def evaluate(self, factor: Floats, parameters: Floats) -> tuple[float, Floats]:
        gram, smoothed, entries = factor.T @ factor, self.similarity @ factor, self.similarity.data
        distance = entries @ entries - 2 * np.vdot(factor, smoothed) + np.vdot(gram, gram)
        return self.strength * float(distance), 4 * self.strength * (factor @ gram - smoothed)
