"""Naive dense SWIFT in the log domain, written from the definitions. It shares no code with the package."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import kl_div, logsumexp, xlogy


def reconstruct(factors, weights=1.0):
    operands = [part for mode, factor in enumerate(factors) for part in (factor, [mode, len(factors)])]
    scales = np.broadcast_to(weights, factors[0].shape[1])
    return np.einsum(*operands, scales, [len(factors)], list(range(len(factors))))


def sinkhorn_plan(a, b, cost, rho, lam, steps):
    """Return the plan of one fibre after `steps` steps from u = 1/I."""
    lam_model, lam_data = np.broadcast_to(lam, 2)
    log_kernel = np.maximum(-rho * cost[:, b > 0] - 1, -1e100)
    log_u = np.full(len(a), -np.log(len(a)))
    for _ in range(steps):
        log_v = (
            (np.log(b[b > 0]) - logsumexp(log_kernel + log_u[:, None], 0)) * lam_data / (lam_data + 1 / rho)
        )
        log_u = (np.log(a) - logsumexp(log_kernel + log_v, 1)) * lam_model / (lam_model + 1 / rho)
    plan = np.zeros_like(cost)
    plan[:, b > 0] = np.exp(log_u[:, None] + log_kernel + log_v)
    return plan


def optimal_plan(a, b, cost, rho, lam):
    """Return the plan of one fibre, by dense Newton steps on the dual while ρ rises to its value."""
    lam_model, lam_data = np.broadcast_to(lam, 2)
    reached = (a > 0) & np.isfinite(cost[:, b > 0]).any(axis=1)
    costs, log_a, data = cost[np.ix_(reached, b > 0)], np.log(a[reached]), b[b > 0]

    def at(potential, epsilon):
        logits = (potential - costs) / epsilon - 1
        log_kv = logsumexp(logits, 1)
        rows = np.exp((lam_model * log_a + epsilon * log_kv) / (lam_model + epsilon))
        wanted = data * np.exp(-potential / lam_data)
        value = (lam_model + epsilon) * rows.sum() + lam_data * wanted.sum()
        return value, rows, np.exp(logits - log_kv[:, None]), wanted

    potential = np.zeros(len(data))
    for epsilon in np.geomspace(max(1, 1 / rho), 1 / rho, 1 + max(0, int(np.ceil(np.log(rho))))):
        for _ in range(200):
            value, rows, shares, wanted = at(potential, epsilon)
            gradient = rows @ shares - wanted
            if np.abs(gradient).sum() < 1e-10 * wanted.sum():
                break
            coupling = lam_model / (lam_model + epsilon) * shares.T @ (rows[:, None] * shares)
            step = np.linalg.solve(
                (np.diag(rows @ shares) - coupling) / epsilon + np.diag(wanted) / lam_data, -gradient
            )
            with np.errstate(over="ignore"):
                while not at(potential + step, epsilon)[0] <= value * (1 + 1e-14):
                    step /= 2
            potential += step
    plan = np.zeros_like(cost)
    plan[np.ix_(reached, b > 0)] = rows[:, None] * shares
    return plan


def plan_loss(plan, a, b, cost, rho, lam):
    """Return the primal objective of a plan, term by term."""
    lam_model, lam_data = np.broadcast_to(lam, 2)
    moved = (plan[plan > 0] * cost[plan > 0]).sum() + xlogy(plan, plan).sum() / rho
    return moved + lam_model * kl_div(plan.sum(1), a).sum() + lam_data * kl_div(plan.sum(0), b).sum()


def fibre_loss(a, b, cost, rho, lam):
    plan = optimal_plan(a, b, cost, rho, lam) if a.any() and b.any() else np.zeros_like(cost)
    return plan_loss(plan, a, b, cost, rho, lam)


def fibres(tensor, mode):
    return np.moveaxis(tensor, mode, -1).reshape(-1, tensor.shape[mode])


def objective(data, model, costs, rho, lam):
    return sum(
        fibre_loss(a, b, cost, rho, lam)
        for mode, cost in enumerate(costs)
        if cost is not None
        for a, b in zip(fibres(model, mode), fibres(data, mode), strict=True)
    )


def published_iteration(data, factors, costs, rho, lam, steps):
    model, targets = reconstruct(factors), []
    for mode, cost in enumerate(costs):
        if cost is not None:
            pairs = zip(fibres(model, mode), fibres(data, mode), strict=True)
            deltas = [sinkhorn_plan(a, b, cost, rho, lam, steps).sum(1) if b.any() else b for a, b in pairs]
            targets.append(np.moveaxis(np.reshape(deltas, np.moveaxis(data, mode, -1).shape), -1, mode))
    factors = list(factors)
    for mode, factor in enumerate(factors):
        ratios = np.mean(targets, axis=0) / np.maximum(reconstruct(factors), 1e-300)
        others = tuple(other for other in range(data.ndim) if other != mode)
        parts = [reconstruct([f[:, [r]] for f in factors]) for r in range(factor.shape[1])]
        factors[mode] = np.column_stack(
            [(ratios * part).sum(others) / part.sum() for part in parts]
        ) * factor.sum(0)
    return factors


def match_score(found, truth):
    """Return the product of the modes' cosines, averaged over the best pairing of components."""
    units = [[factor / np.linalg.norm(factor, axis=0) for factor in factors] for factors in (found, truth)]
    scores = np.prod([ours.T @ theirs for ours, theirs in zip(*units, strict=True)], axis=0)
    return scores[linear_sum_assignment(scores, maximize=True)].mean()


def random_problem(shape, rank=3, seed=0, density=0.4):
    """Return counts, asymmetric costs and positive factors."""
    rng = np.random.default_rng(seed)
    data = (1 + rng.poisson(1.5, shape)) * (rng.random(shape) < density).astype(float)
    costs = [rng.random((size, size)) * (1 - np.eye(size)) for size in shape]
    return data, costs, [rng.uniform(0.1, 1, (size, rank)) for size in shape]
