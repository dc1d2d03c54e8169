# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: jupyter,tags,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: -jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 16. Threshold-driven layer search
#
# An engineer will give up two points of accuracy for a smaller model, and can afford seven
# training runs. **Which seven, and which cut should she ship?**
#
# **You will be able to**
#
# - write a search that keeps its threshold, and say why it chose its cut;
# - guard a model with a bracket, and judge it against cheap rivals;
# - say what "global convergence" needs, and what a few trainings can promise;
# - run a search that really trains, and tell how far to trust its answer.
#
# It takes about thirty minutes to read and a minute to run. It builds on the curves of
# [chapter 13](13_clone_and_branch.ipynb) and the method of
# [chapter 15](15_bayesian_optimisation.ipynb). "The paper" is
# [Kim et al. (2021)](../book/bibliography.md#kim-2021). Our two **full curves**, ResNet-50 on CIFAR-100
# 70/30 and 60/40, are within a point of the paper's accuracy. The others come from **short trainings**
# on part of the images. They are lower and rougher, which makes them a harder test of a search.

# %%
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision.transforms import Normalize

from everlearn.core import Branch, CutGraph, Joined, combined_accuracy, search, search_cut
from everlearn.core.search import Problem
from everlearn.experiments.layers.comparison import smoothed, true_answer
from everlearn_book import course, display, recorded
from everlearn_book.display import branch_plots, traces
from everlearn_book.display.explorer import frame
from everlearn_book.recorded import published

display.start()

# %% [markdown]
# ## The failure
#
# The **target** is the combined accuracy with nothing shared, less the threshold $T$. The paper
# returns the cut whose accuracy is *closest* to it. Let us give that rule every advantage, and
# show it the whole of three recorded curves.

# %%
whole = {name: recorded.curves()[name] for name in branch_plots.SHOWN}
curves = {name: np.array(curve.column("joint")) for name, curve in whole.items()}

broken = []
for accuracy, threshold in product(curves.values(), (1, 2, 3)):
    above_target = (accuracy - accuracy[0] + threshold).round(6)  # [cuts]
    broken.append(above_target[np.abs(above_target).argmin()] < 0)
print(f"The closest cut misses the target in {sum(broken)} of {len(broken)} cases.")

# %% [markdown] tags=["slide"]
# A threshold is a promise. So we ask the engineer's question, for the largest cut that keeps it:
#
# $$n^* = \max\{\, n : L_{\text{Acc}}(n) \ge L_{\text{Target}} \,\}.$$
#
# A search sees only a few cuts, so its answer is the largest that it has **trained and seen to
# meet the target**. We judge it by its **shortfall**, the number of layers between that answer
# and $n^*$.

# %% [markdown]
# The cut $n = 0$ always qualifies, so there is always an answer. Three more rules keep a
# comparison fair.
#
# - The **budget** counts every training, also the one at $n = 0$ and any random starts.
# - No cut is trained twice.
# - The search sees validation images. The test images are used once, on the final model. (The
#   paper measures Eq. 2 on its test data.)
#
# ## A rival that the paper leaves out
#
# If accuracy only ever fell, this would be a search in a sorted list. Try the middle. If it meets
# the target the answer is to the right, and otherwise to the left. This is **bisection**, and six
# halvings settle 54 cuts.

# %% tags=["slide"]
def bisect(accuracy_of, n_layers, threshold):
    target = accuracy_of(0) - threshold
    low, high = 0, n_layers + 1  # low meets the target; high misses, or does not exist
    while high - low > 1:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if accuracy_of(middle) >= target else (low, middle)
    return low


smooth = 70 - 7 * (np.arange(54) / 53) ** 3  # a made-up curve
unlucky = smooth - 1.2 * (np.arange(54) == 27)  # and with one poor training
for name, made_up in (("Smooth", smooth), ("Unlucky", unlucky)):
    answer = bisect(made_up.item, 53, threshold=2)
    print(f"{name}: bisection answers {answer}. The best is {true_answer(made_up, 2)}.")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The closest cut can miss the target."):
    assert any(broken)
with display.claim("Bisection is exact on a falling curve. One poor run misleads it."):
    library = search_cut(smooth.item, 53, 2, "bisection")
    assert bisect(smooth.item, 53, 2) == library.best == true_answer(smooth, 2)
    assert len(library.history) <= 7
    assert bisect(unlucky.item, 53, 2) < 27 < true_answer(unlucky, 2)

# %% [markdown]
# On a falling curve it is exact, with no model at all, in about as many trainings as the paper's
# searches take. Its weakness is that it believes every result for good. One unlucky training, and
# it discards the half that holds $n^*$.
#
# ## The idea: use what we know
#
# Bisection knows that the curve falls, and nothing of noise. Chapter 15's Gaussian process knows
# about noise, and not that the curve falls. We can write a model that knows both, in
# three steps. Draw a few thousand falling curves, as the prior. Weigh each by how well it explains
# the trainings so far, given some noise. Then draw again from those, by weight, as the posterior.

# %% tags=["slide"]
def plausible_curves(history, noise=0.5):  # history: pairs of a cut and its accuracy
    random = np.random.default_rng(0)
    fall, lateness = random.uniform(1, 15, (3000, 1)), random.uniform(1, 8, (3000, 1))
    prior = history[0][1] - fall * np.linspace(0, 1, 54) ** lateness  # [3000, 54]
    misfit = sum((prior[:, n] - seen) ** 2 for n, seen in history) / (2 * noise**2)
    weight = np.exp(misfit.min() - misfit)  # the Gaussian likelihood, up to a factor
    return prior[random.choice(3000, 500, p=weight / weight.sum())]  # [500, 54]

# %% [markdown]
# The share of those curves that meet the target at $n$ is the chance $P(n)$ that a training there
# succeeds. If it does, our answer rises from the current best $b$ to $n$. So the expected gain is
#
# $$\text{gain}(n) = P(n) \cdot \max(n - b,\, 0).$$
#
# This is expected improvement again, measured in layers.

# %% tags=["slide"]
def expected_gain(problem):  # it holds the history, the target, and b as `largest`
    plausible = plausible_curves(problem.history)
    chance = (plausible >= problem.target).mean(axis=0)  # [54]
    gain = chance * np.maximum(np.arange(54) - problem.largest, 0)
    return plausible, gain * np.isin(np.arange(54), problem.untried)

# %%
def model_search(curve, cuts, budget, allowed=lambda problem: problem.untried):
    while True:  # yields what the search knows after each training
        problem = Problem(53, 2, budget, seed=0, history=tuple((n, curve[n]) for n in cuts))
        yield problem
        if len(cuts) == budget:
            return
        _, gain = expected_gain(problem)
        cuts = [*cuts, max(allowed(problem), key=gain.item)]


def tell(problem):
    cuts = [n for n, _ in problem.history]
    print("Trained:", *cuts, "and the answer is", problem.largest)


*earlier_steps, recovered = model_search(unlucky, [0, 27], budget=7)
tell(recovered)

# %% [markdown]
# We gave it the start that misled bisection, the poor training at $n = 27$. That miss was narrow
# enough to be bad luck, so the cuts beyond it keep a chance, and the search recovers. Step
# through the trainings, and watch the plausible curves gather where they cross the target.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
steps = {len(p.history): (p, *expected_gain(p)) for p in earlier_steps}
display.slider(
    lambda trainings: branch_plots.plausible_curves(*steps[trainings]),
    trainings=list(steps),
)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The search recovers from the poor training."):
    assert recovered.largest > 27

# %% [markdown]
# ## A cliff, and a bracket
#
# A model helps as far as it is right. Suppose that one layer is all that matters: the accuracy is
# 80% up to $n = 19$, and 50% beyond. There is no noise, and we allow ten trainings.

# %% tags=["slide"]
cliff = np.where(np.arange(54) <= 19, 80.0, 50.0)
alone = list(model_search(cliff, [0], budget=10))
tell(alone[-1])
print("Bisection answers", bisect(cliff.item, 53, threshold=2))

# %% [markdown]
# No curve of the prior looks like that. The least bad ones fall steeply from the very start, so
# the model is soon sure that no larger cut can succeed. Every gain is zero, and the rest of the
# budget is wasted. A richer prior would only move the trouble to some other shape. We need a rule
# that holds when the model is wrong.
#
# Bisection has one. On a falling curve $n^*$ lies in the **bracket**, from the largest cut that
# met the target up to the next that missed it. A training at $n$ turns the bracket
# $[\text{low}, \text{high})$ into $[\text{low}, n)$ or $[n, \text{high})$, and $k$ halvings
# close a bracket of width $2^k$. Our 54 cuts need six. Allow seven, and the bracket may be
# $w = 2^{7-j}$ wide after the $j$-th. So a cut is **safe** if both outcomes are narrow enough:
#
# $$\text{high} - w \;\le\; n \;\le\; \text{low} + w.$$
#
# The model still chooses, but only among the safe cuts.

# %% tags=["slide"]
def safe_cuts(problem):
    low = problem.largest
    high = min([n for n, _ in problem.history if n > low], default=54)
    w = 2 ** max(7 - len(problem.history), 0)
    if high - low <= w:  # narrow enough already, so this training is free
        return [n for n in problem.untried if n > low]
    return list(range(high - w, low + w + 1))


guarded = list(model_search(cliff, [0], budget=8, allowed=safe_cuts))
tell(guarded[-1])

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
halved = search_cut(cliff.item, 53, 2, "bisection").history
halving = [Problem(53, 2, 8, 0, tuple(halved[:k])) for k in range(1, 9)]
searches = {"model alone": alone[:8], "model, safe cuts": guarded, "bisection": halving}
widths = {
    name: np.array([p.bracket[1] - p.bracket[0] for p in problems])
    for name, problems in searches.items()
}
limit = 2 ** np.arange(7, -1, -1)
display.lines(
    np.arange(8),
    {name: np.log2(width) for name, width in ({"limit w": limit} | widths).items()},
    "The model alone leaves the bracket wide. With safe cuts it stays under a limit that halves.",
    xlabel="Trainings after the one at n = 0",
    ylabel="Width of the bracket (halvings)",
    title="A cliff after n = 19",
)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The model alone sees no gain, and ends far short of the cliff."):
    assert alone[-1].largest < 15 and bisect(cliff.item, 53, 2) == 19
    assert not any(expected_gain(p)[1].any() for p in alone[3:])
with display.claim("With safe cuts it stays under the limit, and finds the cliff."):
    assert all(widths["model, safe cuts"] <= limit) and guarded[-1].largest == 19
    assert widths["model alone"][-1] > 1 == widths["bisection"][-2]
with display.claim("The library has the same safe cuts, and finds the cliff too."):
    assert all(safe_cuts(p) == search.safe_cuts(p) for p in guarded)
    assert search_cut(cliff.item, 53, 2, budget=8).best == 19

# %% [markdown]
# The figure counts a width of $2^k$ as $k$ halvings, so the limit is a straight line.
# A good guess narrows the bracket by more than half, and earns the model freedom, even to try
# beyond a miss. Bad guesses use the freedom up, until only the middle is safe. So on *any* falling
# curve, whatever the model believes, the search is at most **one training behind** bisection's
# worst case. For 54 cuts it is exact with a budget of eight, and at most one layer short with
# seven. The idea is that of the ITP method for finding roots
# ([Oliveira and Takahashi, 2020](../book/bibliography.md#oliveira-2020)).
#
# The library's strategy `crossing` is this guarded search with a richer prior, whose curves have
# more shapes, and each its own roughness and noise. It leans towards cheap cuts while more
# trainings remain. It always leaves the last cut a small chance, in case the curve rises again,
# and it stops early when the bracket is closed and no cut promises anything.
#
# ## The layer explorer
#
# Pick a recorded curve and a strategy, and drag the threshold. The grey line is the truth, which
# the strategy cannot see. Beneath it is the search's path, with a row for each training, and the
# text says why it ended where it did. The strategy `ei` is the paper's expected improvement, with
# our rule for the answer.

# %% tags=["slide"]
offered = list(curves)
accuracy = curves[offered[0]]  # 70/30
display.explorer(offered)

# %% [markdown]
# Some things to try:
#
# 1. Go from a threshold of 1 to 2, and then to 3. How many parameters does each point buy?
# 2. Switch to `ei`. How many of its trainings lie to the left of a cut that had already met the
#    target, where they cannot improve the answer?
# 3. Set `bisection` to a threshold of 0, where the target runs through the level stretch. Which one
#    training costs it nearly twenty layers?
# 4. Take `crossing` from 0.6 to 0.8. The best cut moves on, and the answer does not. Why?
# 5. Change to the 60/40 curve, at a threshold of 2. Why does `bisection` choose a smaller cut than `crossing`?
#
# ## Which strategy wins?
#
# One search proves nothing, so we let every strategy search curves on which none was tuned, at
# several thresholds and with many seeds: the full curves, and three of short trainings. The **sweep**
# trains every cut. It is always right, and its training time is our unit of cost.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
comparison = recorded.strategy_scores()
scores = pd.DataFrame(score.model_dump() for score in comparison.scores)
fair = scores[(scores.version == "recorded") & (scores.curve != offered[2])]
is_full = fair.curve.isin(branch_plots.FULL)
complete, rough = (fair[rows].groupby("strategy") for rows in (is_full, ~is_full))
ranking = pd.DataFrame(
    {
        "Shortfall": complete.shortfall.mean(),
        "Within one layer (%)": complete.within_one.mean(),
        "Cost (%)": complete.cost.mean(),
        "Shortfall, short trainings": rough.shortfall.mean(),
    }
).sort_values(["Shortfall", "Cost (%)"])
display.table(
    ranking.reset_index(names="Strategy").to_dict("records"),
    "Recorded: 7 trainings, T = 1 to 3, 20 seeds. All but the last column are of the full curves.",
)

# %% [markdown]
# Knowing that the curve falls is what counts. On the full curves `crossing` finds the best cut every
# time, and bisection in five cases of six, while the paper's strategy ends eleven layers short on
# average. `crossing` is also a little cheaper than bisection, so it is the library's default. It leads on
# the short trainings too, but nearly all of that lead comes from one of the three. If your curve falls
# steadily, bisection is as good, and it is six lines long.

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("Crossing is exact and cheaper, and owes its other lead to one rough curve."):
    short, _, cost, roughly = (ranking[column] for column in ranking)
    assert short["crossing"] == 0 and round(short["ei"]) == 11
    assert (complete.get_group("bisection").shortfall == 0).sum() == 5
    assert cost["crossing"] < cost["bisection"] < cost[["ei", "pi"]].min()
    assert roughly["crossing"] < roughly["bisection"]
    by_curve = fair[~is_full].pivot_table("shortfall", "curve", "strategy")
    lead = by_curve.bisection - by_curve.crossing
    assert len(lead) == 3 and lead.max() > 0.9 * lead.sum()
with display.claim("The explorer shows what the text says to look for."):
    for name, strategy in product(offered, traces.STRATEGIES):
        chosen = [frame(name, strategy, t).problem.largest for t in traces.THRESHOLDS]
        assert len(set(chosen)) >= 7
    best = partial(true_answer, accuracy)
    assert 17 <= best(0) - frame(offered[0], "bisection", 0).problem.largest < 20
    before, after = (frame(offered[0], "crossing", t).problem.largest for t in (0.6, 0.8))
    assert before == after == best(0.6) < best(0.8)
    halving_ends, model_ends = (frame(offered[1], s, 2).problem for s in ("bisection", "crossing"))
    assert halving_ends.largest < model_ends.largest == true_answer(curves[offered[1]], 2)

# %% [markdown]
# ## Beside the paper
#
# The paper searches each split at two thresholds. We set two searches of ours beside each: its own
# method, expected improvement with the closest cut for an answer, and `crossing`.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
def beside_the_paper(name, theirs):
    joint, seconds = curves[name], np.array(whole[name].column("train_seconds"))
    columns = ("T", "Search", "At n = 0", "Cut", "Accuracy", "Trainings", "Saving")
    rows = []
    for _, top, t, *outcome in theirs:
        rows.append((t, "Published", top, *outcome, "–"))
        for strategy, answer in (("ei", "closest"), ("crossing", "largest")):
            found = search_cut(joint.item, 53, t, strategy, answer=answer)
            cuts = [n for n, _ in found.history]
            saving = f"{seconds.sum() / seconds[cuts].sum():.1f}"
            rows.append((t, strategy, joint[0], found.best, joint[found.best], len(cuts), saving))
    return [dict(zip(columns, row, strict=True)) for row in rows]


on_70_30 = beside_the_paper(offered[0], published.SEARCHES[:2])
display.table(
    on_70_30,
    "Accuracy (%) of ResNet-50 on CIFAR-100 70/30, on the images that each search saw",
    note="Saving: the sweep's training time over the search's. The paper counts iterations.",
    digits=2,
)

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
on_60_40 = beside_the_paper(offered[1], published.SEARCHES[2:4])
display.table(on_60_40, "The same on 60/40", digits=2)

# %% [markdown]
# With nothing shared we are within a point of the paper, above it on 70/30 and below it on 60/40. Our
# cuts are later, perhaps because our base began from ImageNet's weights, which already suit the new
# classes. Here `ei` has chapter 15's lucky seed, and even so its closest cut misses the target both
# times on 70/30. On 60/40 a threshold of 3 lets every layer be shared, and `crossing` sees that after
# three trainings. A search takes about a tenth of the sweep's time, or less. The paper measures a
# factor of 8.75, on a base with two branches.
#
# The test images were used once, by a search of 70/30 at $T = 2$ that trained its own seven branches.

# %%
full = recorded.searches(70, 30)["crossing"]
print(full)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("We start within a point of the paper, cut later, and save a factor of ten."):
    for paper, ei, ours in (on_70_30[:3], on_70_30[3:], on_60_40[:3], on_60_40[3:]):
        assert abs(ours["At n = 0"] - paper["At n = 0"]) < 1 and ours["Cut"] > paper["Cut"]
        assert ours["Accuracy"] >= ours["At n = 0"] - ours["T"]
        assert 9.5 < float(ei["Saving"]) < float(ours["Saving"])
    assert curves[offered[1]][0] < on_60_40[0]["At n = 0"] and accuracy[0] > on_70_30[0]["At n = 0"]
    assert all(ei["Accuracy"] < accuracy[0] - ei["T"] for ei in on_70_30[1::3])
    assert (on_60_40[-1]["Cut"], on_60_40[-1]["Trainings"]) == (53, 3)
    assert abs(published.HOURS["older method"] / published.HOURS["search"] - 8.75) < 0.01
with display.claim("The search that trained its own branches saw points of this very curve."):
    assert len(full.trials) == 7 and all(t.joint == accuracy[t.n] for t in full.trials)

# %% [markdown]
# ## Does the search converge globally?
#
# The paper says that Bayesian optimisation guarantees global convergence, and that it finds the
# globally best cut in six or eight iterations. For the details it points to its Appendix A. That
# is an overview of the method, with no theorem and no proof: the guarantee is cited from other
# work.
#
# Such theorems do exist. [Vazquez and Bect (2010)](../book/bibliography.md#vazquez-2010) and
# [Bull (2011)](../book/bibliography.md#bull-2011) prove that expected improvement converges on
# the global minimum. Set what they assume beside what we have.

# %% [markdown] tags=["slide"]
# | The theorems need | The layer search has |
# |---|---|
# | Exact evaluations | One noisy training for each cut |
# | A function as smooth as the kernel assumes | Steps, with a jump at every cut |
# | A kernel fixed beforehand | One that GPyOpt refits at each step |
# | Evaluations without limit | Fewer than ten |

# %% [markdown]
# The third row matters: Bull shows that with a kernel fitted in the usual way, the search may
# never find the minimum. The second could be mended, by drawing a smooth curve through the 54
# values. The last cannot. The proofs work because the search never stops exploring, and in the
# end looks everywhere. On 54 cuts, *any* search that does not repeat itself converges in that
# sense, after 54 trainings.
#
# No method can promise more without an assumption about the curve. Run a search, change one cut
# that it did not train, and run it again.

# %%
first = search_cut(accuracy.item, 53, 2, "ei", answer="closest")

hidden = max(set(range(54)) - dict(first.history).keys())
changed = np.where(np.arange(54) == hidden, first.target, accuracy)
second = search_cut(changed.item, 53, 2, "ei", answer="closest")
print(f"The loss is now zero at n = {hidden}. Answers: {first.best}, then {second.best}.")

# %% [markdown]
# It saw the same numbers, so it gave the same answer, and that is now certainly not the minimum.
# What is left is a question of fact: how often does it find the minimum of Eq. 4 on the 70/30 curve?
# We try three thresholds and eight seeds.

# %%
excess = []  # the best loss so far, less the lowest there is
for threshold, seed in product((1, 2, 3), range(8)):
    found = search_cut(accuracy.item, 53, threshold, "ei", 10, seed)
    loss = np.abs(accuracy - found.target)
    excess.append(np.minimum.accumulate([loss[n] for n, _ in found.history]) - loss.min())

for budget in (6, 8, 10):
    left = np.array(excess)[:, budget - 1]
    print(
        f"{budget:2} trainings: the minimum in {(left < 1e-6).sum()} of {len(left)} "
        f"searches, and {left.mean():.2f} points above it on average"
    )

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("A change at an untrained cut goes unseen."):
    assert first.history == second.history and second.best != hidden
    assert abs(changed[second.best] - second.target) > 0.01
with display.claim("Most searches miss the minimum, even with ten trainings."):
    assert 0.5 < (np.array(excess)[:, -1] > 1e-6).mean() < (np.array(excess)[:, 5] > 1e-6).mean()

# %% [markdown]
# Most searches miss the minimum, even with ten trainings. The paper's curves seem to fall more
# gradually than ours, which would make their valleys wider and easier to find. In its Table 2
# the search did twice reach the cut that the older method
# chose. That is evidence, and not a guarantee. The one thing that a search can promise is what it
# has seen: this cut was trained, and met the target.
#
# ## A search that really trains
#
# So far we have looked accuracies up. Now let each look be a training. We need a network, and a
# function that trains a classifier, here chapter 13's. The last task goes to the branch, and the
# others to the base.

# %%
tasks, normalise = course.tasks(32), Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
old, new = tasks[:-1], tasks[-1:]


def pooled(tasks, split):
    images, labels = zip(*(getattr(task, split) for task in tasks), strict=True)
    return normalise(torch.cat(images)), torch.cat(labels)


def train(model, tasks, steps):
    torch.manual_seed(0)
    images, labels = pooled(tasks, "train")
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        rows = torch.randperm(len(labels))[:32]
        F.cross_entropy(model(images[rows]), labels[rows] - tasks[0].first).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()

# %% [markdown]
# [`everlearn.core`](../book/core.md) does the rest. The base is a branch of the pretrained network
# that shares nothing. For each cut that the strategy asks for, we grow a branch from the base and
# score the two together. Such small trainings are noisy, so we accept a loss of six points.

# %% tags=["slide"]
def grow(graph, n, tasks, steps):
    classes = sum(len(task.classes) for task in tasks)
    return Branch(graph, n, classes).fit(partial(train, tasks=tasks, steps=steps))


pretrained = timm.create_model("resnet18.a1_in1k", pretrained=True).to(course.device())
base, models = CutGraph(grow(CutGraph(pretrained), 0, old, steps=64).tail), {}


def accuracy_of(n):
    models[n] = Joined(base, [grow(base, n, new, steps=20)])
    return combined_accuracy(models[n], [pooled(tasks, "val")])  # Eq. 2


chosen = search_cut(accuracy_of, base.n_layers, threshold=6, budget=4)
print(chosen.explanation)
print(f"Test accuracy: {combined_accuracy(models[chosen.best], [pooled(tasks, 'test')]):.2f}%")

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
trained = [
    {"n": n, "Combined (%)": a, "Meets the target": "yes" if a >= chosen.target - 1e-9 else "no"}
    for n, a in chosen.history
]
display.table(trained, "This run: validation images, in the order trained")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The answer is the largest cut that met the target."):
    assert chosen.best == max(row["n"] for row in trained if row["Meets the target"] == "yes")
with display.claim("Sharing everything costs more than the threshold."):
    assert chosen.best < base.n_layers
with display.claim("The search sees only a few hundred images."):
    assert 150 <= len(pooled(tasks, "val")[1]) <= 500

# %% [markdown]
# Sharing everything would cost too much, and the answer is the largest cut marked "yes". The test
# images played no part in that choice, so theirs is the accuracy to report. It need not meet the
# target: of a few hundred validation images, a point is only a few. The command `everlearn search` runs this search on a
# folder of your own, resumes it if it is stopped, and saves the model.
#
# ## Several branches
#
# With more tasks, we can search for each branch in turn. The older way is to guess.
# [Sarwar et al. (2019)](../book/bibliography.md#sarwar-2019) sweep all cuts once, for the first
# new task, and call the result $\gamma$. For a later task they pass a few images of each class
# through the base, and take the share of predictions that repeat as a similarity $\theta$. If
# three images of a new class are called cat, cat and dog, one in three repeats. (These are not
# chapter 15's $\gamma$ and $\theta$.) A task that
# looks more like the base's classes is taken to share more:
#
# $$n = \gamma \cdot \theta_{\text{new}} \,/\, \theta_{\text{first}}. \tag{1}$$
#
# Here are both ways, for a base of 60 classes and branches of 30 and 10.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
runs = recorded.searches(60, 30, 10)
several = [
    {
        "Strategy": name,
        "Cuts": ", ".join(str(s.best) for s in r.searches),
        "Trainings": len(r.trials),
        "Seconds": sum(t.train_seconds for t in r.trials),
        "Test accuracy (%)": r.test_accuracy["joint"],
    }
    for name, r in runs.items()
]
display.table(several, "Recorded: ResNet-18, CIFAR-100 60/30/10, short trainings, T = 2")

# %% [markdown]
# The guess is free, but the sweep before it is not. The search needs less than half the trainings
# and the time.
#
# ## A branch that never wins
#
# The equal accuracies hide a warning. The last branch has few images, and so few steps. It tells
# its own ten classes apart, but its logits are so small that it almost never wins an image, so every
# cut meets the target. A threshold on combined accuracy can hide a branch that does nothing: always
# look at the new classes too. To see why it loses, show every head the images of every task.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
studies = recorded.rule_scores()
heads, seed0 = ("base", "first branch", "last branch"), studies[0]
display.bars(
    [f"{head}\n{steps} steps" for head, steps in zip(heads, seed0.steps, strict=True)],
    {f"images of task {t + 1}": top for t, top in enumerate(np.transpose(seed0.top_logits))},
    "On the last task's images, the base's top logit is above that task's own branch's.",
    digits=1,
    ylabel="Mean top logit",
    title="Recorded: CIFAR-100 60/30/10, cuts 15 and 20, validation images",
)

# %% [markdown]
# There are two faults. A head starts at zero and its logits grow as it trains, so the base beats
# both branches *on their own images*. And each head's logits are nearly as large on images that are
# out of its distribution as on its own. Scaling a head up would cure the first fault only. The
# decision rule `midway` of [chapter 13](13_clone_and_branch.ipynb) avoids both, because it never
# compares two heads' logits. Here are the same trained networks under either rule.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
rules = [
    {
        "Decision rule": name,
        "All classes": np.mean([s.test[rule].accuracy for s in studies]),
        "Last task": np.mean([s.test[rule].by_task[-1] for s in studies]),
        "Right head": np.mean([s.test[rule].right_head for s in studies]),
        "With a task oracle": np.mean([s.test[rule].told for s in studies]),
    }
    for rule, name in {"joint": "One softmax (Eq. 2)", "midway": "midway"}.items()
]
display.table(rules, f"Recorded: CIFAR-100 60/30/10, test images (%), mean of {len(studies)} seeds")

# %% [markdown]
# With no old image, `midway` wins back more than half of what one softmax loses against its task
# oracle, and the last task's classes are recognised. Ask for it with
# `everlearn search --set rule=midway`, and the threshold is measured under that rule.
# [The reference](../book/recorded.md#rules-for-joining-branches) compares four more.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
full_curves = [whole[name] for name in branch_plots.FULL]
display.origins([*full_curves, comparison, traces.stored(), full, *runs.values(), *studies])

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The search needs less than half the trainings and the time."):
    searched, older = several
    assert (searched["Strategy"], older["Strategy"]) == ("crossing", "similarity")
    assert all(older[cost] > 2 * searched[cost] for cost in ("Trainings", "Seconds"))
with display.claim("The last branch almost never wins an image."):
    assert searched["Test accuracy (%)"] == older["Test accuracy (%)"]
    for r in runs.values():
        earlier, last = r.searches
        without = 0.9 * next(t.joint for t in earlier.trials if t.n == earlier.best)
        assert all(abs(t.joint - without) < 0.2 and t.branch > 50 for t in last.trials)
    assert all(s.test["joint"].wins[-1] < 1 and s.cuts == [15, 20] for s in studies)
with display.claim("Logits grow with training, and are nearly as large out of distribution."):
    for s in studies:
        top = np.array(s.top_logits)  # [heads, tasks]
        own = top.diagonal()
        assert (np.argsort(own) == np.argsort(s.steps)).all() and (top[0, 1:] > own[1:]).all()
        assert (top.min(axis=1) > 2 / 3 * own).all()
with display.claim("Midway wins back over half of the gap, and finds the last task."):
    for s in studies:
        paper, midway = s.test["joint"], s.test["midway"]
        assert midway.accuracy > (paper.accuracy + paper.told) / 2 and midway.by_task[-1] > 25

# %% [markdown]
# ## What it does not fix
#
# The promise holds for one training, on the validation images. Train again with another seed, and
# every point of the curve moves a little. To see what that does, take the smooth trend of a
# recorded curve, and add fresh noise of only 0.15 points, three times.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
redrawn = [np.array(smoothed(accuracy, seed)) for seed in range(3)]
lost = {f"n* = {true_answer(a, 0.2)} (draw {i + 1})": a[0] - a for i, a in enumerate(redrawn)}
display.lines(
    np.arange(54),
    lost | {"threshold": np.full(54, 0.2)},
    "Three noisy draws of one curve cross a threshold of 0.2 points at different cuts.",
    xlabel="Shared convolutions n",
    ylabel="Accuracy lost (points)",
    ylim=(-0.5, 1.5),
    title="Simulated: the trend of ResNet-50, CIFAR-100 70/30, with noise",
)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The draws cross a threshold of 0.2 points at different cuts."):
    assert np.ptp([true_answer(a, 0.2) for a in redrawn]) >= 10
    assert len({true_answer(a, 2) for a in redrawn}) == 1

# %% [markdown]
# At a threshold of 2, on the steep part, all three agree. But where the curve runs level near the
# threshold, noise decides which cut passes last. And the better a
# strategy is at finding the *largest* cut that passes, the more often it finds one that passed by
# luck. So expect to lose somewhat more on the test images. If the threshold is a hard
# requirement, search with a smaller one and use more validation images.
#
# One cost is easy to overlook. Training a branch needs no old image, but *measuring* the combined
# accuracy does. The search assumes that a small validation set of the old classes was kept.
#
# ## Summary
#
# - Return the largest cut that was seen to meet the target. The closest one may miss it.
# - Knowing that the curve falls is worth more than a general optimiser. Bisection is the rival to
#   beat.
# - A model can be wrong. Let it choose only among the cuts that keep the bracket shrinking, and on
#   a falling curve that costs one training at most.
# - Convergence theorems speak of exact evaluations without limit. A few noisy trainings promise
#   only what they have seen.
# - The answer is as firm as the curve. Compare the threshold with the spread between seeds.

# %% [markdown]
# ## Further reading
#
# - [Kim et al. (2021)](../book/bibliography.md#kim-2021) report their searches in Section 4. Count how many runs stand
#   behind each figure, and which rivals they are compared with.
# - [Bull (2011)](../book/bibliography.md#bull-2011) gives the rate at which expected improvement converges, and shows
#   how a fitted kernel can make it fail. The introduction is enough to see the assumptions.
# - [Waeber et al. (2013)](../book/bibliography.md#waeber-2013) analyse a bisection that keeps a belief about the
#   crossing, so that no single answer is final.
# - [Gotovos et al. (2013)](../book/bibliography.md#gotovos-2013) use a Gaussian process to find where a function lies
#   above a threshold, which is nearer to our question than minimising is.

# %% [markdown]
# ## Exercises
#
# The folded cell holds the checks of your answers, so run it first. A solution is text, and does not
# run with the chapter. To try one, copy its code into a cell.

# %% jupyter={"source_hidden": true} tags=["checks"]
# The checks
@display.Check
def check_trainings(answer):
    assert float(answer) != 8, "Count the training at n = 0, which sets the target."
    assert float(answer) == 9, "There are 153 possible answers. A training halves them."


@display.Check
def check_choice(answer):
    seen = [(0, 70.0), (30, 67.9), (20, 68.6), (10, 69.5)]
    assert answer(seen, 2) != 30, "That cut is closest to the target, and misses it."
    assert answer(seen, 2) == 20, "Return the largest n that reaches the target."
    assert answer([*seen, (40, 68.0)], 2) == 40, (
        "A cut may meet the target exactly, and may lie beyond one that missed it."
    )

# %% [markdown]
# **1. Quick check.** How many trainings does bisection need at most, for a network of 152
# convolutions?

# %%
check_trainings(...)  # a number in place of the dots


# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# Nine. There are 153 cuts, and eight halvings settle up to 256. One more training, at n = 0, is
# needed first to set the target.
#
# ```python
# check_trainings(1 + np.ceil(np.log2(153)))
# ```
#
# </details>

# %% [markdown]
# **2. Code.** Write the rule that turns a search's history, a list of `(n, accuracy)` that starts
# with $n = 0$, into its answer.

# %%
def choose(history, threshold):
    raise NotImplementedError


check_choice(choose)

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# Keep the cuts that met the target, and take the largest. A miss at a smaller cut does not count
# against it, because each cut is judged by its own training.
#
# ```python
# def choose_solution(history, threshold):
#     return max(n for n, accuracy in history if accuracy >= history[0][1] - threshold)
#
#
# check_choice(choose_solution)
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("The checks accept the solutions, and give hints for mistakes."):
#     check_trainings.verify(9, wrong=[8, 152])
#     check_choice.verify(choose_solution, wrong=[lambda *_: 30, lambda *_: 20])
# ```
# -->

# %% [markdown]
# **3. On paper.** Suppose that there is no noise, and that the curve is equally likely to cross
# the target anywhere between $b$ and $c$. Show that the expected gain picks the cut that
# bisection would.
#
# <details><summary>Answer</summary>
#
# The chance that $n$ meets the target is $(c - n) / (c - b)$. The gain is that times $n - b$: a
# parabola with its zeros at the two ends, and so its peak in the middle.
#
# </details>

# %% [markdown]
# **4. Experiment.** Break `crossing`. Make a curve that falls early, recovers for a long stretch
# and falls again. Compare `crossing` with `random` on it, over a few seeds of
# `search_cut`.

# %%
# Your experiment

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# Random search wins. The prior and the bracket both assume a falling curve, so a miss in the valley
# hides the stretch beyond it.
#
# ```python
# valley = np.full(54, 70.0)
# valley[4:26], valley[38:] = 64, 64
# mean_answer = {}
# for strategy in ("crossing", "random"):
#     ends = [search_cut(valley.item, 53, 2, strategy, seed=s) for s in range(3)]
#     mean_answer[strategy] = np.mean([end.best for end in ends])
#     print(f"{strategy} answers", *(end.best for end in ends))
# print("The best is", true_answer(valley, 2))
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("On a curve with a valley, random search beats crossing."):
#     assert mean_answer["random"] > mean_answer["crossing"] + 10
# ```
# -->

# %% [markdown]
# **5. Experiment.** A search takes its target from one training, at $n = 0$. Let that training be
# half a point luckier, or unluckier, and leave the rest of each curve in `curves` as it is. How far
# does `true_answer` move, at a threshold of 1?

# %%
# Your experiment

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# By many layers. An error at n = 0 moves the target for every cut at once, and on a gentle slope half
# a point is a long way. The 60/40 curve is a real case: its n = 0 lies over half a point below the
# cuts that follow, so every threshold is looser there than it sounds. If you can repeat one training,
# repeat that.
#
# ```python
# moves = {}
# for name, curve in curves.items():
#     ends = [true_answer([curve[0] + luck, *curve[1:]], 1) for luck in (0.5, 0, -0.5)]
#     moves[name] = ends[-1] - ends[0]
#     print(f"{name}: lucky {ends[0]}, as recorded {ends[1]}, unlucky {ends[2]}")
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("Luck at n = 0 moves the best cut by many layers."):
#     assert max(moves.values()) >= 5
#     assert curves[offered[1]][0] < curves[offered[1]][1:31].mean() - 0.5
# ```
# -->
