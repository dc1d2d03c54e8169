"""The figures of the chapters on branching and search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import norm
from torch import Tensor

from everlearn.core.search import Problem
from everlearn.experiments.layers.results import Curve
from everlearn_book.display.charts import draw_lines
from everlearn_book.display.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    NARROW,
    ORANGE,
    RED,
    TALLEST,
    Picture,
    panels,
    styled,
)

SHARED = "Shared convolutions n"
# The curves that a chapter may show. Project 3 keeps the others unseen until its last step.
SHOWN = (
    "resnet50, cifar100 70/30, seed 0",
    "resnet50, cifar100 60/40, seed 0",
    "resnet18, cifar100 70/30, seed 0",
)
FULL = SHOWN[:2]  # trained on all images; the others' trainings are short


@styled
def curve_accuracy(curve: Curve, threshold: float = 2) -> Picture:
    """The combined accuracy on a scale of its own, over that of each head on its own classes."""
    figure, (top, bottom) = panels(1, 4.1, 2, sharex=True, height_ratios=(5, 2))
    n, target = curve.column("n"), curve.trials[0].joint - threshold
    top.plot(n, curve.column("joint"), ".-", color=BLUE, label="combined")
    top.axhline(target, color=RED, linestyle="--", lw=1, label=f"{threshold} points lost")
    top.set(title=f"Recorded: {curve.name}", ylabel="Combined accuracy (%)")
    bottom.plot(n, curve.column("branch"), color=ORANGE, label="branch alone")
    bottom.plot(n, curve.column("base"), color=GREY, label="base alone")
    bottom.set(xlabel=SHARED, ylabel="Own classes (%)")
    figure.legend(loc="outside lower center", ncols=4)
    return Picture(figure, "Combined accuracy is nearly level, then falls at late cuts.")


@styled
def curve_costs(curve: Curve) -> Picture:
    figure, axes = panels(3, height=2.7)
    columns = (
        ("Parameters saved (millions)", np.array(curve.column("saved_parameters")) / 1e6),
        ("Training a branch (s)", curve.column("train_seconds")),
        ("Predicting an image (ms)", curve.column("predict_milliseconds")),
    )
    for panel, (name, values) in zip(axes, columns, strict=True):
        draw_lines(
            panel, curve.column("n"), {name: values}, xlabel=SHARED, ylabel=name, ylim=(0, None)
        )
    figure.suptitle(f"Recorded: {curve.name}", fontsize=10)
    return Picture(figure, "Saved parameters rise late with n. Training and prediction time fall.")


@styled
def cut_through(parameters: Sequence[int], n: int, photograph: Tensor, maps: Tensor) -> Picture:
    """Each convolution's parameters on either side of cut n, and some `maps` that leave it."""
    figure = Figure(figsize=(NARROW, 3.2), layout="constrained")
    upper, lower = figure.subfigures(2, height_ratios=(3, 2), squeeze=False).ravel()
    axes, numbers = upper.subplots(), np.arange(1, len(parameters) + 1)
    millions = np.array(parameters) / 1e6
    for side, colour, name in ((numbers <= n, BLUE, "shared"), (numbers > n, ORANGE, "cloned")):
        axes.scatter([], [], marker="s", color=colour, label=name)
        axes.bar(numbers[side], millions[side], color=colour, edgecolor=colour)
    axes.axvline(n + 0.5, color=INK, linestyle="--")
    axes.set(xlabel="Convolution", ylabel="Weights (millions)", xlim=(0, len(numbers) + 1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    upper.legend(loc="outside upper center", ncols=2, borderaxespad=0)
    shown = [photograph.permute(1, 2, 0), *maps]
    for i, (panel, image) in enumerate(zip(lower.subplots(1, len(shown)), shown, strict=True)):
        panel.imshow(image.float().cpu())
        panel.set_title(f"map {i}" if i else "input")
        panel.axis("off")
    saved, size = sum(parameters[:n]) / sum(parameters), maps.shape[-1]
    note = f"Sharing {n} saves {saved:.1%} of the weights. The maps are {size} × {size} here."
    alt = f"A network cut after convolution {n}, and what that layer makes of a photograph."
    return Picture(figure, alt, note, photographic=True)


@styled
def gaussian_process(
    x: Any, truth: Any, seen: Sequence[int], belief: Sequence[Any], title: str, note: str = ""
) -> Picture:
    """A belief about the function `truth` on the points `x`, of which `seen` were evaluated.

    `belief` holds the mean, the standard deviation and the acquisition at each point.
    """
    mean, std, acquisition = belief
    figure, (top, bottom) = panels(1, TALLEST, 2, NARROW, sharex=True, height_ratios=(3, 1))
    low, high = mean - 2 * std, mean + 2 * std
    top.plot(x, truth, color=GREY, drawstyle="steps-mid", lw=1, label="the truth, unknown")
    top.plot(x, mean, color=BLUE, label="mean")
    top.fill_between(x, low, high, color=BLUE, alpha=0.15, lw=0, label="± 2 sd")
    top.scatter(x[seen], truth[seen], color=INK, zorder=3, label="trained")
    limits = np.ptp(truth) * np.array([-0.5, 1.4])
    top.set(title=title, ylabel="Distance to target (points)", ylim=limits)
    untried = np.delete(np.arange(len(x)), seen)
    chosen = x[untried[acquisition[untried].argmax()]]
    bottom.fill_between(x, acquisition, color=GREEN, alpha=0.5, lw=0, step="mid")
    bottom.axvline(chosen, color=GREEN, label="next to train")
    bottom.set(xlabel=SHARED, ylabel="Acquisition", ylim=(0, None), yticks=[])
    figure.legend(loc="outside lower center", ncols=3, columnspacing=1)
    alt = f"A Gaussian process through {len(seen)} trained cuts. It would train n = {chosen} next."
    return Picture(figure, f"{alt} {title}.", note)


@styled
def improvement(mean: float, std: float, best: float, note: str = "") -> Picture:
    """A Gaussian belief about one loss. The areas are the probability of improving, and EI."""
    figure, (top, bottom) = panels(1, 3.6, 2, NARROW, sharex=True)
    loss = np.linspace(best - 3, best + 3, 601)
    density, gain = norm.pdf(loss, mean, std), np.maximum(best - loss, 0)
    top.plot(loss, density, color=BLUE)
    top.fill_between(loss, density, where=loss <= best, color=BLUE, alpha=0.3, label="area: PI")
    bottom.fill_between(loss, gain * density, color=GREEN, alpha=0.6, label="area: EI")
    top.set(ylabel="Density", ylim=(0, 1.7))
    bottom.set(xlabel="The loss that we might find", ylabel="Density × gain", ylim=(0, 0.42))
    for axes in (top, bottom):
        axes.axvline(best, color=RED, linestyle="--", lw=1, label="best so far")
        axes.legend(loc="upper left" if axes is top else "upper right")
    alt = f"A bell curve of standard deviation {std:g}, shaded where it beats the best loss so far."
    return Picture(figure, alt, note)


@styled
def plausible_curves(problem: Problem, curves: np.ndarray, gain: np.ndarray) -> Picture:
    """Some of the `curves` [draws, cuts] that a search believes in, over its expected gain."""
    figure, (top, bottom) = panels(1, TALLEST, 2, NARROW, sharex=True, height_ratios=(3, 1))
    n, chosen = np.arange(problem.n_layers + 1), int(gain.argmax())
    top.plot(n, curves[:25].T, color=BLUE, alpha=0.25, lw=0.8)[0].set_label("plausible")
    top.axhline(problem.target, color=RED, linestyle="--", lw=1, label="target")
    top.scatter(*zip(*problem.history, strict=True), color=INK, zorder=3, label="trained")
    top.set(ylabel="Accuracy (%)", ylim=(problem.target - 6, problem.history[0][1] + 2))
    bottom.fill_between(n, gain, color=GREEN, alpha=0.5, lw=0, step="mid")
    bottom.set(xlabel=SHARED, ylabel="Gain\n(layers)", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3)
    alt = f"Plausible curves through {len(problem.history)} trained cuts, over the expected gain."
    note = (
        f"The answer so far is n = {problem.largest}. The gain peaks at n = {chosen}, where "
        f"{(curves[:, chosen] >= problem.target).mean():.0%} of the curves meet the target."
    )
    return Picture(figure, alt, note)


@styled
def search_plots(searches: Mapping[str, Problem]) -> Picture:
    """The paper's two convergence plots, for finished searches."""
    figure, (left, right) = panels(2)
    tried = {name: [n for n, _ in problem.history] for name, problem in searches.items()}
    x = np.arange(1, len(next(iter(tried.values()))) + 1)
    jumps = {name: np.abs(np.diff(n)) for name, n in tried.items()}
    best = {k: np.minimum.accumulate([*map(searches[k].objective, n)]) for k, n in tried.items()}
    draw_lines(left, x[1:], jumps, xlabel="Training", ylabel="Distance from the last n (layers)")
    draw_lines(right, x, best, xlabel="Training", ylabel="Best distance to target (points)")
    right.set_ylim(bottom=0)
    right.legend()
    return Picture(figure, "The distance between consecutive points, and the best value so far.")
