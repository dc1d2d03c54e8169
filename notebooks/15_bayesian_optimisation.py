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
# # 15. Bayesian optimisation
#
# Each point on the curve of accuracy against sharing costs a training run. In
# [Kim et al. (2021)](../book/bibliography.md#kim-2021) that is 52.6 minutes, and ResNet-50 has 54
# possible cuts. **When every evaluation of a function is expensive, where should you evaluate it
# next?**
#
# **You will be able to**
#
# - derive the posterior of a Gaussian process, and say what its length scale assumes;
# - derive expected improvement, and check the result by sampling;
# - put the two together into a search, and read its plots;
# - find two faults in the objective that the paper gives to that search.
#
# It takes about thirty minutes to read and half a minute to run. No network is trained here: we
# look accuracies up in the recorded curve of [chapter 13](13_clone_and_branch.ipynb), and pretend
# that each look is dear.

# %%
import numpy as np
from scipy.stats import multivariate_normal, norm

from everlearn.core import search_cut
from everlearn.core.search import Problem, acquisition, gaussian_process
from everlearn_book import display, recorded
from everlearn_book.display import branch_plots
from everlearn_book.recorded import published

display.start()

# %% [markdown] tags=["slide"]
# ## The problem
#
# $L_{\text{Acc}}(n)$ is the combined accuracy when a branch shares $n$ convolutions. We accept a
# loss of $T$ points, the **threshold**. That sets a **target**:
#
# $$L_{\text{Target}} = L_{\text{Acc}}(0) - T. \tag{3}$$
#
# The paper looks for the cut whose accuracy is closest to it, by minimising a **loss**:
#
# $$L(n) = \big|\, L_{\text{Acc}}(n) - L_{\text{Target}} \,\big|. \tag{4}$$

# %% [markdown]
# Accuracy mostly falls with $n$, so the loss is smallest where the curve crosses the target. The
# paper's optimiser wants a continuous variable, so it spreads each cut's value over a step of
# width one. We keep its equation numbers, so some come out of order.

# %%
curve = recorded.curves()["resnet50, cifar100 70/30, seed 0"]
accuracy = np.array(curve.column("joint"))
cuts = np.arange(len(accuracy))

threshold = 2
loss = np.abs(accuracy - (accuracy[0] - threshold))  # Eq. 3 and 4, [54]

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
x = np.linspace(0, cuts[-1], 1000)
display.lines(
    x,
    {"loss": loss[x.round().astype(int)]},
    "A rough plateau, with a narrow valley at n = 50 and a wall behind it.",
    xlabel="Shared convolutions n",
    ylabel="Distance to target (points)",
    title=f"Recorded: {curve.name}",
)

# %% [markdown]
# ## The failure
#
# Gradient descent is no help. The loss is flat on each step, and we could not differentiate
# through a training run anyway. We could walk downhill from neighbour to neighbour.

# %%
def walk_downhill(n):
    while True:
        lowest = min(cuts[max(n - 1, 0) : n + 2], key=lambda k: loss[k])
        if loss[lowest] >= loss[n]:
            return n
        n = lowest


ends = np.array([walk_downhill(n) for n in cuts])
print(f"The {len(cuts)} walks end at {len(set(ends))} different cuts.")
print(f"{np.isclose(loss[ends], loss.min()).sum()} of them reach the lowest loss.")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("Most walks get stuck, and the valley is narrow and lowest at 50."):
    assert np.isclose(loss[ends], loss.min()).mean() < 0.5
    assert loss.argmin() == 50 and list(cuts[loss < 1]) == [49, 50, 51]

# %% [markdown]
# Most walks stop in the first dip that the noise has made. Trying everything works, and costs the
# whole curve.

# %% [markdown] tags=["slide"]
# ## The idea: keep a belief
#
# Nearby cuts have similar losses, so each evaluation says something about its neighbours.
# **Bayesian optimisation** uses that, with two parts.
#
# 1. A **model** gives, for every $n$, a best guess at the loss and how unsure that guess is.
# 2. An **acquisition function** turns the guess and the doubt into one score: how much would we
#    like to evaluate here?
#
# Evaluate where the score is highest, update the model, and repeat.

# %% [markdown]
# That swaps one expensive problem for a series of cheap ones, since the score can be computed at
# every cut in a millisecond.
#
# ## The model: a Gaussian process
#
# Start with two neighbouring cuts. We know neither loss, so we give each a bell curve. But we
# expect them to be high together or low together: plotted against each other, the likely pairs
# fill a tilted ellipse. Measure one, and the other's range narrows. That ellipse is a Gaussian in
# two dimensions. Its **covariance** is a 2 × 2 matrix, with the two variances on the diagonal and
# the strength of the tie beside them.
#
# Now do the same with all 54 losses, and a 54 × 54 matrix. A **Gaussian process** (GP) is that
# assumption, made for any points $n_{1:k} = (n_1, \dots, n_k)$:
#
# $$L(n_{1:k}) \sim \mathcal{N}(\mu_0,\; \Sigma_0). \tag{5}$$
#
# This is the **prior**, our belief before any evaluation. For its mean $\mu_0$ we guess a
# constant, 1.5 points. All the interest is in the covariance $\Sigma_0$, whose entries come from
# a **kernel**: a function that says how alike the losses at two cuts are. The paper uses the
# Matérn 5/2 kernel. With $s = \sqrt{5}\,|n - n'| / \ell$,
#
# $$\Sigma_0(n, n') = \theta_0 \Big(1 + s + \frac{s^2}{3}\Big) e^{-s}. \tag{7}$$
#
# It is $\theta_0$, the prior variance, where the cuts coincide, and it fades as they part. We
# take $\theta_0 = 1$. The **length scale** $\ell$ says over how many layers it fades (the paper's
# $\theta_1$ is $\ell^2$). To see what the model believes, draw some curves from it.

# %%
def matern(a, b, length):
    s = np.sqrt(5) * np.abs(np.subtract.outer(a, b)) / length  # [len(a), len(b)]
    return (1 + s + s**2 / 3) * np.exp(-s)  # Eq. 7


prior_mean, noise = 1.5, 0.05
random, draws = np.random.default_rng(0), {}
for length in (2, 10, 40):
    # If root @ root.T is the covariance, root turns independent draws into tied ones.
    root = np.linalg.cholesky(matern(cuts, cuts, length) + 1e-8 * np.eye(len(cuts)))
    draws[f"ℓ = {length}"] = prior_mean + root @ random.normal(size=len(cuts))  # Eq. 5

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
display.lines(
    cuts,
    draws,
    "Draws from the prior: rough for a short length scale, smooth for a long one.",
    xlabel="Shared convolutions n",
    ylabel="Loss (points)",
    title="This run: three draws from the prior",
)

# %% [markdown]
# ## Deriving the posterior
#
# Now we train $k$ cuts and measure their losses $y$. What should we believe about the loss $z$
# that a training at another cut $n$ would give? Every training is noisy, so each measurement is
# the process plus independent noise of variance $\eta$, here 0.05. Let $K$ be the kernel among the
# trained cuts, $c$ the kernel between them and $n$, and $C = K + \eta I$. By Eq. 5, $y$ and $z$ are
# jointly Gaussian, with
#
# $$\operatorname{Cov}(y) = C, \qquad \operatorname{Cov}(y, z) = c, \qquad
# \operatorname{Var}(z) = \theta_0 + \eta.$$
#
# The plan is to split $z$ into a part that $y$ determines and a part about which $y$ says nothing.
# For any weights $w$, call $r$ what is left of $z$ after a linear prediction from $y$:
#
# $$z = \mu_0 + w^\top (y - \mu_0) + r.$$
#
# **Choose the weights.** The residual has mean zero, and $\operatorname{Cov}(y, r) = c - C w$. That
# vanishes for
#
# $$w = C^{-1} c.$$
#
# **Use the Gaussian.** $r$ is a linear function of $y$ and $z$, so $y$ and $r$ are jointly Gaussian
# too. With no covariance between them, their joint density is a product of two factors: they are
# *independent*. So seeing $y$ fixes the first part of $z$, and leaves $r$ just as it was.
#
# **Measure what is left.** Variances of independent parts add, so
# $\theta_0 + \eta = w^\top C w + \operatorname{Var}(r)$, and $C w = c$.

# %% [markdown] tags=["slide"]
# Our belief after seeing $y$, the **posterior**, is therefore Gaussian again:
#
# $$z \mid y \;\sim\; \mathcal{N}\big(\mu(n),\; \sigma^2(n)\big), \tag{6}$$
#
# $$
# \begin{aligned}
# w &= (K + \eta I)^{-1} c, \\
# \mu(n) &= \mu_0 + w^\top (y - \mu_0), \\
# \sigma^2(n) &= \theta_0 + \eta - w^\top c.
# \end{aligned}
# $$

# %% [markdown]
# The mean is the prior's plus a weighted sum of our surprises. The variance is the prior's less
# what those explain. It does not depend on $y$ at all, only on *where* we looked.

# %% tags=["slide"]
def posterior(seen, length):
    """The mean and standard deviation at every cut, from the losses at `seen`."""
    K = matern(seen, seen, length) + noise * np.eye(len(seen))  # [k, k]
    c = matern(seen, cuts, length)  # [k, 54]
    w = np.linalg.solve(K, c)
    mean = prior_mean + w.T @ (loss[seen] - prior_mean)
    return mean, np.sqrt(1 + noise - (w * c).sum(axis=0))  # Eq. 6


start = [0, 20, 40]
mean, std = posterior(start, length=10)
for n in (20, 25, 53):
    print(f"n = {n}: {mean[n]:.2f} ± {std[n]:.2f} (the truth is {loss[n]:.2f})")

# %% [markdown]
# At a cut that we trained, only the noise is left. Between two such cuts the doubt is larger, and
# far from all of them we are back at the prior.
#
# The formula is a shortcut for something very plain: of all the curves that the prior could draw,
# keep those that pass through what we saw. With two trained cuts we can afford to do just that.

# %%
seen, asked = [20, 40], 25
points = [*seen, asked]
prior = multivariate_normal([prior_mean] * 3, matern(points, points, 10) + noise * np.eye(3))
drawn = prior.rvs(2_000_000, random_state=0)  # [draws, 3]
kept = drawn[(np.abs(drawn[:, :2] - loss[seen]) < 0.05).all(axis=1), 2]

formula = [values[asked] for values in posterior(seen, length=10)]
print(f"By Eq. 6: {formula[0]:.2f} ± {formula[1]:.2f}")
print(f"From the {len(kept):,} draws that fit: {kept.mean():.2f} ± {kept.std():.2f}")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("Eq. 6 describes the prior's draws that fit what was seen."):
    assert len(kept) > 1000 and np.allclose(formula, [kept.mean(), kept.std()], atol=0.04)

# %% [markdown]
# ## The acquisition: where to look
#
# An acquisition function $f$ picks the next cut:
#
# $$n_{k+1} = \arg\max_n f(n). \tag{8}$$
#
# Going where the mean is lowest *exploits* what we know, and going where the doubt is largest
# *explores*. A good $f$ does some of each. Let $L^*$ be the best loss so far. At one cut our
# belief is a bell curve, and the part of it to the left of $L^*$ is success. Write the loss there
# as $\mu + \sigma u$, with $u$ a standard normal variable. It beats $L^*$ when $u$ is below
#
# $$\gamma = \frac{L^* - \mu}{\sigma}.$$
#
# With $\Phi$ the standard normal distribution function, the **probability of improvement** is
# therefore
#
# $$\text{PI} = \Phi(\gamma). \tag{9}$$
#
# PI counts a gain of a hundredth of a point the same as a gain of two. It is better to weigh each
# outcome by its gain, $\max(L^* - L,\, 0)$. The mean of that is the **expected improvement**, EI.
# Below, the belief's mean stays a little better than $L^*$. Drag its standard deviation, and
# watch the two areas go opposite ways.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
def show_improvement(sigma):
    gains = np.maximum(-norm.ppf(np.arange(0.5, 1e5) / 1e5, -0.1, sigma), 0)
    note = f"PI is {(gains > 0).mean():.2f}, and EI is {gains.mean():.2f} points."
    return branch_plots.improvement(mean=2.9, std=sigma, best=3, note=note)


display.slider(show_improvement, sigma=[0.25, 0.35, 0.5, 0.65, 0.8, 1.0, 1.2], start=0.5)

# %% [markdown]
# Doubt makes success less likely, so PI shuns it. But a bad outcome costs us nothing, since we
# keep the best so far, while a good one can now be very good. So EI seeks it out.

# %% [markdown] tags=["slide"]
# ### Deriving expected improvement
#
# The gain is $L^* - \mu - \sigma u = \sigma(\gamma - u)$ for $u < \gamma$, and zero otherwise.
# With $\phi$ the standard normal density,
#
# $$\text{EI} = \sigma \int_{-\infty}^{\gamma} (\gamma - u)\, \phi(u)\, du.$$
#
# Split the integral. The first part is $\gamma\, \Phi(\gamma)$. For the second,
# $\phi(u) \propto e^{-u^2/2}$ has the derivative $-u\, \phi(u)$, so
#
# $$\int_{-\infty}^{\gamma} -u\, \phi(u)\, du = \phi(\gamma).$$
#
# Add the two, and put $\sigma\gamma = L^* - \mu$:
#
# $$\text{EI} = (L^* - \mu)\, \Phi(\gamma) + \sigma\, \phi(\gamma). \tag{10}$$

# %% [markdown]
# The first term is large where the mean is low, and exploits. The second is large where the doubt
# is, and explores. Nobody had to choose the balance: it fell out of the integral.
#
# Two details come from GPyOpt, the library that the paper uses. Since measurements are noisy,
# $L^*$ is the lowest posterior *mean* among the cuts seen. And it is lowered by a small
# **margin**, so that a negligible gain does not count.

# %% tags=["slide"]
def acquisitions(mean, std, best, margin=0.01):
    gain = best - margin - mean
    gamma = gain / std
    return {
        "pi": norm.cdf(gamma),  # Eq. 9
        "ei": gain * norm.cdf(gamma) + std * norm.pdf(gamma),  # Eq. 10
    }

# %% [markdown]
# A derivation deserves a test. Draw a million outcomes from the posterior at one cut, and average
# the gain.

# %%
best = mean[start].min()
scores = acquisitions(mean, std, best)

outcomes = np.random.default_rng(0).normal(mean[45], std[45], size=1_000_000)
gains = np.maximum(best - 0.01 - outcomes, 0)
print(f"EI: {scores['ei'][45]:.3f} by formula, {gains.mean():.3f} by sampling")
print(f"PI: {scores['pi'][45]:.3f} by formula, {(gains > 0).mean():.3f} by sampling")

# %% [markdown]
# The search in `everlearn.core` runs on GPyOpt too. With the same kernel and noise, it must give
# what our few lines gave, at every cut.

# %%
model = gaussian_process(np.array(start, float), loss[start] - prior_mean, 10, noise, fit=False)
their_mean, their_std = model.predict(cuts[:, None].astype(float))  # each [54, 1]
differences = [
    their_mean[:, 0] + prior_mean - mean,
    their_std[:, 0] - std,
    *(acquisition(name, model, 1.0 * cuts) - scores[name] for name in scores),
]
print(f"Mean, deviation, PI and EI differ by {np.abs(differences).max():.0e} at most.")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The doubt is least at a trained cut, and the prior's far away."):
    assert std[20] < 0.35 < std[25] < 0.9 < std[53]
with display.claim("With more doubt PI falls and EI rises."):
    sure, unsure = (acquisitions(2.9, sigma, 3, margin=0) for sigma in (0.25, 1.2))
    assert unsure["pi"] < sure["pi"] and unsure["ei"] > sure["ei"]
with display.claim("The formulas agree with sampling, and with GPyOpt."):
    assert abs(gains.mean() - scores["ei"][45]) < 0.003
    assert abs((gains > 0).mean() - scores["pi"][45]) < 0.003
    assert np.abs(differences).max() < 1e-6

# %% [markdown]
# ## The search
#
# What remains is to repeat. We never train a cut twice: with the same seed it would return the
# same number. The valley is only a few layers wide, so we take a short length scale, 3.

# %% tags=["slide"]
def believe(seen, length, rule="ei", margin=0.01):
    mean, std = posterior(seen, length)
    return mean, std, acquisitions(mean, std, mean[seen].min(), margin)[rule]


def search(trainings, length=3, rule="ei", margin=0.01):
    seen = list(start)
    while len(seen) < trainings:
        *_, score = believe(seen, length, rule, margin)
        score[seen] = -1
        seen.append(int(score.argmax()))  # Eq. 8
    return seen


search(15)

# %% [markdown]
# Step through the trainings. The three starting cuts all lie on the plateau. Watch the search
# explore, first the far end and then one gap after another. Its twelfth training falls on the
# valley's slope, and from then on it stays there. It finds the minimum with 15 trainings of 54.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
def show(seen, length):
    mean, std, ei = believe(seen, length)
    leader = min(seen, key=lambda n: loss[n].round(6))
    outside = (np.abs(loss - mean) > 2 * std).sum()
    return display.gaussian_process(
        cuts,
        loss,
        seen,
        (mean, std, ei),
        f"Best so far: n = {leader}, with a loss of {loss[leader]:.2f}",
        f"Trained: {str(seen)[1:-1]}. The truth leaves the band at {outside} cuts.",
    )


display.slider(lambda trainings: show(search(trainings), 3), trainings=range(3, 16))

# %% [markdown]
# All of this rests on the length scale. Hold six trainings fixed, and drag it.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
six = search(6)
display.slider(
    lambda length_scale: show(six, length_scale),
    length_scale=[1, 3, 5, 10, 20, 40, 80],
    start=3,
)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The search starts far away, explores, and reaches the minimum."):
    path = search(15)
    assert loss[path[:11]].min() > 1.5 and path[3] == 53
    assert all(47 <= n <= 50 for n in path[11:]) and path[-1] == loss.argmin()
with display.claim("A short length scale learns little. A long one is sure and wrong."):
    assert np.median(posterior(six, 1)[1]) > 0.95
    assert 50 not in search(30, length=10)
    far_mean, far_std = posterior(six, 80)
    assert (np.abs(loss - far_mean) > 2 * far_std).mean() > 0.3

# %% [markdown]
# With a short length scale, a training says nothing about cuts a few layers away, and the band
# stays wide nearly everywhere. With a long one, the model is sure of itself and wrong: the truth
# leaves the band. Even at 10 the wall at $n = 53$ hides the valley before it, and thirty trainings
# do not find the minimum.
#
# GPyOpt therefore fits the kernel and the noise at every step, choosing the values under which
# the losses seen are likeliest (exercise 2). A handful of points cannot pin those down, so our
# library keeps the length scale between a sixteenth of the range and all of it. It also
# standardises the losses, so that no prior mean has to be guessed.
#
# ## The library's search
#
# `search_cut` runs the loop on any function from $n$ to accuracy. It starts from
# $n = 0$ and two random cuts, and counts all three as trainings. We run it with two seeds. The
# paper follows a search with two more plots: the distance between consecutive cuts, and the best
# loss so far.

# %%
last, searches = len(accuracy) - 1, {}
for seed in (0, 1):
    found = search_cut(lambda n: accuracy[n], last, threshold, "ei", budget=12, seed=seed)
    searches[f"seed {seed}"] = Problem(last, threshold, 12, seed, tuple(found.history))
    print(f"Seed {seed} trains", *(n for n, _ in found.history))

display.search_plots(searches)

# %% [markdown]
# A long jump on the left is exploration, and a run of short ones is exploitation. The line on the
# right can only fall. Seed 0 happens to start at the valley's edge, and has the minimum after six
# trainings, which is about what the paper reports. Both lines end flat, which looks like convergence,
# but seed 1 is stuck. Its first trainings all gave about the same loss, so the fitted model takes
# the curve for nearly level, and combs the plateau. A real search cannot tell finished from stuck.
#
# ## EI, PI or chance?
#
# One run says little, since much depends on the random starts. The paper compares EI with PI on
# one search, and keeps EI. A fair test needs many searches, and a rival with no model at all: cuts
# picked at random. We judge a search by what its user wants, the largest cut that meets the target,
# and count the layers by which it falls short.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
scored = recorded.strategy_scores().scores
played = [s for s in scored if (s.curve, s.version) == (curve.name, "recorded")]
rows = [
    {
        "Strategy": name,
        "Layers short": np.mean([s.shortfall for s in played if s.strategy == name]),
        "Within one layer (%)": np.mean([s.within_one for s in played if s.strategy == name]),
    }
    for name in ("ei", "pi", "random")
]
display.table(rows, "Recorded: 7 trainings, T = 1 to 3, 20 seeds, on this chapter's curve")

# %% [markdown]
# EI beats PI on both measures, which agrees with the paper's choice. It also lands within a layer
# more often than chance does. But when it misses it can miss by a long way, so on average it
# ends more layers short than picking at random. Seven trainings are very few for a model that
# starts out knowing nothing.
#
# ## What it does not fix
#
# Bayesian optimisation minimises what it is given. Look again at what we gave it. The absolute
# value in Eq. 4 is as happy just *below* the target as just above. So the search can return a cut
# that breaks the very threshold that it was asked to keep. It happens once, narrowly, in the
# paper's own results.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
answers = [
    {
        "Experiment": name,
        "T": t,
        "n": n,
        "Target": unshared - t,
        "Reached": reached,
        "Meets it": "yes" if reached >= unshared - t else "no",
    }
    for name, unshared, t, n, reached, _ in published.SEARCHES
]
display.table(answers, "Published: the paper's searches (accuracy in %)", digits=2)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("EI beats PI, is near more often than chance, and further short."):
    ei, pi, chance = (row["Within one layer (%)"] for row in rows)
    assert chance + 5 < ei and pi < ei
    ei, pi, chance = (row["Layers short"] for row in rows)
    assert chance < ei < pi
with display.claim("Seed 0 starts near the valley and finds it. Seed 1 is stuck."):
    lucky, stuck = ([n for n, _ in problem.history] for problem in searches.values())
    assert 45 in lucky[:3] and lucky[5] == loss.argmin() and loss[stuck].min() > 1.5
with display.claim("One of the paper's answers misses its target."):
    assert [row["Meets it"] for row in answers].count("no") == 1

# %% [markdown] tags=["slide"]
# The absolute value also throws away the most useful thing that a training tells us: **the side
# of the target on which it fell**. A cut that is 2 points too good says "go right", and one that
# is 2 points too poor says "go left". To this model they look the same. And the fold puts a sharp
# corner exactly at the minimum, where a smooth kernel fits worst.

# %% [markdown]
# [Chapter 16](16_layer_search.ipynb) repairs both faults.
#
# ## Summary
#
# - Bayesian optimisation keeps a probabilistic model of an expensive function, and evaluates
#   where an acquisition function is highest.
# - A Gaussian process's posterior is one linear solve. Its kernel, and above all its length
#   scale, holds the assumptions.
# - PI scores the chance of improving. EI scores the expected amount, and so gives doubt a value.
# - The paper's loss is a distance to the target. Its minimum may miss the target, and it hides
#   which way to go.

# %% [markdown]
# ## Further reading
#
# - [Frazier (2018)](../book/bibliography.md#frazier-2018) is a tutorial on the whole method. Read on past EI for
#   acquisitions that cope better with noise.
# - [Snoek et al. (2012)](../book/bibliography.md#snoek-2012) brought it to the tuning of machine learning. Look for
#   their case for the Matérn 5/2 kernel, and for improvement per second.
# - [Rasmussen and Williams (2006)](../book/bibliography.md#rasmussen-2006) derive the posterior in their chapter 2, and
#   fit kernels by likelihood in their chapter 5.
# - [Kim et al. (2021)](../book/bibliography.md#kim-2021) give Eq. 5 to 10 in Section 3.4. As printed, the mean under Eq.
#   6 inverts the wrong matrix, and Eq. 10 lacks a bracket. The forms above are those that GPyOpt
#   computes.

# %% [markdown]
# ## Exercises
#
# The folded cell holds the checks of your answers, so run it first. A solution is text, and does not
# run with the chapter. To try one, copy its code into a cell.

# %% jupyter={"source_hidden": true} tags=["checks"]
# The checks
@display.Check
def check_certain(answer):
    worse, better = map(float, answer)
    assert abs(worse) < 1e-3, "No improvement counts as zero, so EI is never negative."
    assert abs(better - 0.5) < 1e-3, "With no doubt left, EI is the gain itself."


@display.Check
def check_likelihood(answer):
    generator, gaps = np.random.default_rng(0), []
    for _ in range(4):
        values, factor = generator.normal(size=3), generator.normal(size=(3, 3))
        covariance = factor @ factor.T + np.eye(3)
        exact = multivariate_normal(cov=covariance).logpdf(values)
        gaps.append(np.asarray(answer(values, covariance)).item() - exact)
    assert np.ptp(gaps) < 1e-4, "Both terms have a factor −1/2. The first inverts C."

# %% [markdown]
# **1. Quick check.** The best loss so far is 1, and the margin is 0. What does EI become as
# $\sigma \to 0$, where the mean is 1.5, and where it is 0.5?

# %%
check_certain(...)  # two numbers in brackets in place of the dots


# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# 0 and 0.5. Without doubt the outcome is the mean. A mean of 1.5 is worse than the best so far, which
# we simply keep, and a mean of 0.5 gains 0.5 for certain.
#
# ```python
# limits = acquisitions(np.array([1.5, 0.5]), std=1e-9, best=1, margin=0)
# check_certain(limits["ei"])
# ```
#
# </details>

# %% [markdown]
# **2. Code.** How likely are the losses seen, under a given length scale? Let $y$ be those losses
# less the prior mean, and $C = K + \eta I$. Write the logarithm of the Gaussian density, with or
# without its constant:
#
# $$-\tfrac{1}{2}\, y^\top C^{-1} y - \tfrac{1}{2} \log \det C.$$

# %%
def log_likelihood(y, C):
    raise NotImplementedError


check_likelihood(log_likelihood)

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# The first term punishes a model that the data surprise, and the second one that hedges with a wide
# prior. The constant is the same for every length scale, so it may go.
#
# ```python
# def likelihood_solution(y, C):
#     return -(y @ np.linalg.solve(C, y) + np.linalg.slogdet(C).logabsdet) / 2
#
#
# check_likelihood(likelihood_solution)
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("The checks accept every right form, and give hints for mistakes."):
#     check_certain.verify((0, 0.5), wrong=[limits["pi"], (-0.5, 0.5)])
#     for right in (likelihood_solution, lambda y, C: multivariate_normal(cov=C).logpdf(y)):
#         check_likelihood.verify(
#             right,
#             wrong=[
#                 lambda y, C: -(y @ np.linalg.solve(C, y)) / 2,
#                 lambda y, C: 2 * likelihood_solution(y, C),
#             ],
#         )
# ```
# -->

# %% [markdown]
# **3. On paper.** Differentiate Eq. 10 with respect to $\sigma$, and show that more doubt always
# raises EI.
#
# <details><summary>Answer</summary>
#
# Write $\text{EI} = \sigma\, g(\gamma)$ with $g = \gamma\,\Phi + \phi$. Since
# $\phi' = -\gamma\,\phi$, we have $g' = \Phi$. Also
# $\partial\gamma / \partial\sigma = -\gamma / \sigma$. So the derivative is
# $g - \gamma\,\Phi = \phi(\gamma)$, which is positive.
#
# </details>

# %% [markdown]
# **4. Experiment.** Compare `search(30, length=4)` with the same search under `rule="pi"`. How does
# PI move, and when does each reach the minimum? Then find a `margin` that makes PI as bold as EI.

# %%
# Your experiment

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# Both explore at first. Then PI combs a shallow dip near its best cut, where a tiny gain is likely,
# and so needs almost twice as many trainings.
# With a margin of half a point only a large gain counts, and it keeps up.
#
# ```python
# options = {"EI": {}, "PI": {"rule": "pi"}, "PI, margin 0.5": {"rule": "pi", "margin": 0.5}}
# paths = {name: search(30, length=4, **option) for name, option in options.items()}
# needed = {name: path.index(loss.argmin()) + 1 for name, path in paths.items()}
# for name, path in paths.items():
#     print(f"{name} needs {needed[name]} trainings:", *path[: needed[name]])
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("PI combs a shallow dip, and needs far longer. With a margin it keeps up."):
#     assert 1.7 < needed["PI"] / needed["EI"] < 2 and needed["PI, margin 0.5"] <= needed["EI"]
#     assert np.ptp(paths["PI"][12:16]) == 3 and loss[paths["PI"][:16]].min() > 1.5
# ```
# -->

# %% [markdown]
# **5. Experiment.** Plot your log likelihood against the length scale, for 3, 6 and 20 evenly
# spaced cuts. When does it get a peak that you would trust?

# %%
# Your experiment

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# Only with 20 cuts, at a length scale of 3. Three cuts hardly prefer any value. Six miss the valley,
# and so prefer the long ones, which are wrong. A search has about six.
#
# ```python
# lengths, fits = np.arange(1, 21), {}
# for count in (3, 6, 20):
#     spaced = np.linspace(0, cuts[-1], count).round().astype(int)
#     kernels = (matern(spaced, spaced, ell) + noise * np.eye(count) for ell in lengths)
#     logs = np.array([likelihood_solution(loss[spaced] - prior_mean, C) for C in kernels])
#     fits[f"{count} cuts"] = logs - logs.max()
# display.lines(
#     lengths, fits, "Only the likelihood of twenty cuts has a clear peak.",
#     xlabel="Length scale (layers)", ylabel="Log likelihood, less its highest",
#     ylim=(-10, 0.5), title="This run",
# )  # fmt: skip
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("Only twenty cuts give a clear peak, at a length scale of 3."):
#     assert fits["3 cuts"].min() > -1.5
#     assert lengths[fits["6 cuts"].argmax()] > 15
#     assert lengths[fits["20 cuts"].argmax()] == 3 and fits["20 cuts"][0] < -2
# ```
# -->
