"""Maximise a likelihood within its limits: one table from afar, or many from a nearby start."""

import numpy as np

from biascal.models.manuscript.likelihood import Likelihood
from biascal.simplex import Array

_DECREMENT = 1e-9  # twice the log-likelihood still to gain: 3e-5 standard errors from the optimum
_MAX_STEPS, _MAX_MOVE = 300, 2.0
_FLATTEST = 1e-3  # curvature assumed along directions that the data leave free


def search(likelihood: Likelihood, counts: Array, start: Array) -> Array:
    """L-BFGS-B with the analytic gradient."""
    from scipy.optimize import minimize  # slow to import

    options = {"ftol": 1e-13, "gtol": 1e-6, "maxiter": 2000, "maxcor": 30}
    limits = likelihood.limits.T
    return minimize(
        likelihood.loss, start, (counts,), "L-BFGS-B", jac=True, bounds=limits, options=options
    ).x


def curvature(likelihood: Likelihood, counts: Array, theta: Array) -> Array:
    """The loss's Hessian, by differences of its gradient, made positive definite."""
    step = 1e-4
    differences = [
        likelihood.loss(theta + shift, counts)[1] - likelihood.loss(theta - shift, counts)[1]
        for shift in step * np.eye(len(theta))
    ]
    hessian = np.array(differences) / (2 * step)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return (vectors * np.maximum(np.abs(values), _FLATTEST)) @ vectors.T


def refine(
    likelihood: Likelihood, tables: Array, start: Array, hessian: Array
) -> tuple[Array, Array]:
    """Fit a stack of count tables together, by projected BFGS from a shared start and Hessian.

    Returns each table's `theta`, and whether it converged.
    """
    limits = likelihood.limits
    theta, hessians = np.tile(start, (len(tables), 1)), np.tile(hessian, (len(tables), 1, 1))
    value, gradient = likelihood.loss(theta, tables)
    stride, live = np.ones(len(tables)), np.arange(len(tables))
    for _ in range(_MAX_STEPS):
        direction = _direction(theta[live], gradient[live], hessians[live], limits)
        going = -(direction * gradient[live]).sum(axis=1) > _DECREMENT
        # One last step, too small to need a trial, makes the digits the same on any processor.
        theta[live[~going]] = np.clip(theta[live[~going]] + direction[~going], *limits)
        live, direction = live[going], direction[going]
        if not live.size:
            break
        scale = stride[live] / np.maximum(np.abs(direction).max(axis=1) / _MAX_MOVE, 1)
        trial = np.clip(theta[live] + scale[:, None] * direction, *limits)
        new_value, new_gradient = likelihood.loss(trial, tables[live])
        move, rise = trial - theta[live], new_value - value[live]
        # Near the optimum the change in value drowns in rounding, and the slopes decide.
        downhill = ((gradient[live] + new_gradient) * move).sum(axis=1) < 0
        better = np.where(np.abs(rise) < 1e-4, downhill, rise < 0)
        stride[live] = np.where(better, 1, stride[live] / 4)
        rows, turn = live[better], (new_gradient - gradient[live])[better]
        hessians[rows] = _updated(hessians[rows], move[better], turn)
        theta[rows], value[rows] = trial[better], new_value[better]
        gradient[rows] = new_gradient[better]
    return theta, ~np.isin(np.arange(len(tables)), live)


def _direction(theta: Array, gradient: Array, hessians: Array, limits: Array) -> Array:
    """The Newton step in the parameters that are not pressed against a limit."""
    held = ((theta <= limits[0]) & (gradient > 0)) | ((theta >= limits[1]) & (gradient < 0))
    reduced = np.where(held[:, :, None] | held[:, None, :], np.eye(theta.shape[1]), hessians)
    return -np.linalg.solve(reduced, np.where(held, 0, gradient)[..., None])[..., 0]


def _updated(hessians: Array, move: Array, turn: Array) -> Array:
    """The BFGS update, with Powell's damping to stay positive definite."""
    expected = (hessians @ move[..., None])[..., 0]
    assumed = (expected * move).sum(axis=1, keepdims=True)
    seen = (turn * move).sum(axis=1, keepdims=True)
    trust = 0.8 * assumed / np.maximum(assumed - seen, 0.8 * assumed)
    turn = trust * turn + (1 - trust) * expected
    added = turn / np.sqrt((turn * move).sum(axis=1, keepdims=True))
    removed = expected / np.sqrt(assumed)
    change = added[:, :, None] * added[:, None, :] - removed[:, :, None] * removed[:, None, :]
    return hessians + change + 1e-9 * np.eye(move.shape[1])  # the ridge outweighs rounding
