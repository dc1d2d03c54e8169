"""Our own strategy: model the accuracy itself, and ask where it crosses the target.

Eq. 4 folds the curve at the target and so forgets on which side a point fell. This strategy
keeps the sign and adds what is known beforehand: the curve mostly falls, every training is
noisy, and a large n is cheap to try.
"""

import numpy as np

from everlearn.branching.problem import ROUNDING, Belief, Problem, Proposal

HYPOTHESES, SAMPLES = 3000, 1500
ROUGHNESS = 0.15  # how far a curve may wander from its smooth shape, relative to its whole fall
THRIFT = 0.25  # how strongly a cheap training is preferred
WORTHWHILE = 0.002  # stop when no training promises even this many layers


def sample_curves(problem: Problem) -> np.ndarray:
    """Whole curves [SAMPLES, n_layers + 1] that the trainings so far leave plausible.

    A hypothesis is a smooth fall and a noise level. Around it the curve is Gaussian: a random
    walk that is largest where the fall is steepest, plus independent noise at every n.
    """
    random = np.random.default_rng([problem.seed, len(problem.history)])
    seen = [n for n, _ in problem.history[1:]]
    drops = np.array([problem.history[0][1] - accuracy for _, accuracy in problem.history[1:]])

    def log_uniform(low: float, high: float) -> np.ndarray:
        return np.exp(random.uniform(np.log(low), np.log(high), (HYPOTHESES, 1)))

    x = np.linspace(0, 1, problem.n_layers + 1)
    late, flattening, slope = log_uniform(0.8, 20), log_uniform(0.7, 3), log_uniform(0.01, 0.5)
    shape = slope * x + (1 - slope) * (1 - (1 - x**late) ** flattening)  # from 0 up to 1
    fall, noise = log_uniform(1, max(30, 2 * drops.max(initial=0))), log_uniform(0.05, 1)
    walk = (ROUGHNESS * fall) ** 2 * shape  # the walk's variance at each n
    trend = fall * shape

    def covariance(chosen: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Of the drops at `points` with those seen. All share the noise of the run at n = 0."""
        shared = np.minimum(walk[chosen][:, points, None], walk[chosen][:, None, seen])
        return shared + noise[chosen, :, None] ** 2 * (1 + np.equal.outer(points, seen))

    # Weigh every hypothesis by how well it explains the drops, and resample.
    among_seen = covariance(np.arange(HYPOTHESES), np.array(seen, dtype=int))
    error = (drops - trend[:, seen])[..., None]
    misfit = (error * np.linalg.solve(among_seen, error)).sum(axis=(1, 2))
    log_weight = -(misfit + np.linalg.slogdet(among_seen).logabsdet) / 2
    weight = np.exp(log_weight - log_weight.max())
    chosen = random.choice(HYPOTHESES, SAMPLES, p=weight / weight.sum())

    # Draw a curve from each, then bend it through the points that were seen (Matheron's rule).
    steps, jitter = random.normal(size=(2, SAMPLES, len(x)))
    wander = (np.sqrt(np.diff(walk[chosen], prepend=0).clip(min=0)) * steps).cumsum(axis=1)
    drawn = trend[chosen] + wander + noise[chosen] * (jitter - jitter[:, :1])
    pull = np.linalg.solve(among_seen[chosen], (drops - drawn[:, seen])[..., None])
    drawn[:, 1:] += (covariance(chosen, np.arange(1, len(x))) @ pull)[..., 0]
    return problem.history[0][1] - drawn


def propose(problem: Problem) -> Proposal:
    """Train where the chance of meeting the target, times the layers gained, is largest."""
    curves, n = sample_curves(problem), np.arange(problem.n_layers + 1)
    chance = (curves >= problem.target - ROUNDING).mean(axis=0)
    gain = chance * (n - problem.largest).clip(min=0)
    if problem.budget - len(problem.history) > 1:  # the last training is chosen on merit alone
        cost = 3 - 2 * n / problem.n_layers  # a backward pass costs two forward ones
        gain /= cost**THRIFT
    belief = Belief("accuracy", curves.mean(axis=0), curves.std(axis=0), gain)
    if len(problem.history) == 1 and problem.budget > 2:  # the cheapest cut shows the whole fall
        return Proposal(problem.n_layers, belief)
    best = max(problem.untried, key=lambda candidate: gain[candidate])
    return Proposal(best if gain[best] >= WORTHWHILE else None, belief)
