"""Other people's CP fits, on one core. ``make benchmark`` installs them."""

import logging
import os

os.environ.update(OMP_NUM_THREADS="1", OMP_PROC_BIND="false")  # GenTen reads these as it loads.

from functools import partial

import numpy as np
import pygenten
import pyttb
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import Adam

logging.disable(logging.WARNING)  # pyttb warns of every copy that it makes.


def genten_run(loss, tensor, start, iterations=None):
    """Return a function that runs GenTen for a fixed budget, and returns its weights and factors."""
    rank = start[0].shape[1]
    data = pygenten.Sptensor(tensor.shape, np.array(tensor.coords, np.int64, order="C"), tensor.values.copy())
    if loss == "squared":
        solve = partial(pygenten.cp_als, maxiters=iterations or 25, tol=1e-15)
    else:
        # GenTen has no CP-APR: its Poisson fit is GCP. The fused sampler is its fastest.
        solve = partial(
            pygenten.gcp_sgd,
            loss_function_type=loss,
            maxiters=iterations or 10,
            sampling_type=pygenten.SemiStratified,
            fuse=True,
            num_samples_nonzeros_grad=1000,
            num_samples_zeros_grad=1000,
            gcp_seed=1,
        )

    def run():
        init = pygenten.Ktensor(np.ones(rank), [factor.copy() for factor in start])
        model = solve(data, init=init, rank=rank, printitn=0, scale_guess_by_norm_x=False)[0]
        return np.array(model.weights), [np.array(model[mode]) for mode in range(tensor.ndim)]

    return run


def pyttb_run(loss, tensor, start, iterations=None):
    """Return such a function for pyttb. The default budget takes about as long on every workload."""
    rank = start[0].shape[1]
    data = pyttb.sptensor(tensor.coords.astype(np.int64), tensor.values[:, None].copy(), tensor.shape)
    budget = max(min(1_000_000 // tensor.nnz, 25), 1)
    if loss == "squared":
        solve = partial(pyttb.cp_als, maxiters=iterations or budget, stoptol=0)
    elif loss == "poisson":
        solve = partial(pyttb.cp_apr, maxiters=iterations or max(budget // 3, 1))
    else:
        objective = Objectives.BERNOULLI_ODDS if loss == "bernoulli" else Objectives.GAMMA
        optimizer = Adam(max_iters=3, epoch_iters=100, max_fails=3, printitn=0)
        solve = partial(pyttb.gcp_opt, objective=objective, optimizer=optimizer)

    def run():
        np.random.seed(0)  # noqa: NPY002  pyttb samples from the global generator.
        model = solve(data, rank, init=pyttb.ktensor(start), printitn=0)[0]
        return model.weights, model.factor_matrices

    return run
