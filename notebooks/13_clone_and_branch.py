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
# # 13. Clone and branch
#
# There is one certain way not to forget: never touch the old network, and train a new one for the
# new classes. But ten tasks then cost ten networks. **How much of the old network can the new
# classes use as it is?**
#
# **You will be able to**
#
# - cut a convolutional network after any layer, and train a branch from there;
# - keep the old network the same, bit for bit, while the branch learns;
# - read a curve of accuracy against sharing, and say what a cut saves;
# - explain why two good classifiers make a worse one together, and join them better.
#
# It takes about thirty minutes to read and a minute to run, and needs only
# [chapter 1](01_forgetting.ipynb).

# %%
import copy
from functools import partial

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torchvision.transforms import Normalize

from everlearn.core import Branch, CutGraph, Joined
from everlearn.learners.branched import routing
from everlearn_book import course, display, recorded
from everlearn_book.display import branch_plots
from everlearn_book.recorded import published

display.start()

# %% [markdown]
# The method, clone-and-branch, is from
# [Sarwar et al. (2019)](../book/bibliography.md#sarwar-2019). The book's second paper,
# [Kim et al. (2021)](../book/bibliography.md#kim-2021), takes it over and adds a search for the
# best place to cut, which is the subject of chapters 15 and 16. In this part of the book, "the
# paper" and the equation numbers refer to Kim et al.
#
# ## The failure
#
# A **convolution** slides small learned filters over an image, and each filter gives one *channel*
# of its output. Our network, ResNet-18, has 20 of them and a linear **head**. They come in blocks
# of two, and a **shortcut** adds each block's input to its output. Four *stages* of two blocks
# work on ever smaller maps with ever more channels.
#
# It was pretrained on the photographs of ImageNet. We train it on the first task, and call the result
# the **base**. To train it on any task, we copy it and give it a new head.

# %%
tasks = course.tasks(32)
old, new = tasks[:2]
normalise = Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
pretrained = timm.create_model("resnet18.a1_in1k", pretrained=True)
pretrained = pretrained.to(course.device()).eval().requires_grad_(False)


def with_new_head(network, classes):
    twin = copy.deepcopy(network).train().requires_grad_()
    twin.fc = nn.Linear(twin.fc.in_features, classes, device=course.device())
    nn.init.zeros_(twin.fc.weight)  # so that no noise flows back at first
    nn.init.zeros_(twin.fc.bias)
    return twin

# %% [markdown]
# The training loop is an ordinary one, with a learning rate that falls along a cosine. It changes
# only the parameters that ask for a gradient, and leaves the network frozen.

# %%
def train(network, task, steps=16, lr=0.005):
    torch.manual_seed(0)
    images, labels = task.train.images, task.train.labels - task.first
    free = [p for p in network.parameters() if p.requires_grad]
    optimiser = torch.optim.Adam(free, lr=lr, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    losses = []
    for _ in range(steps):
        rows = torch.randperm(len(labels))[:32]
        logits = network(normalise(images[rows]))  # [32, the task's classes]
        loss = F.cross_entropy(logits, labels[rows])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        losses.append(loss.item())
    network.eval().requires_grad_(False)
    return losses

# %%
def accuracy(logits, labels):
    return 100 * (logits.argmax(dim=1) == labels).float().mean().item()


def alone(network, task):
    """Validation accuracy among the task's own classes."""
    return accuracy(network(normalise(task.val.images)), task.val.labels - task.first)


base = with_new_head(pretrained, len(old.classes))
base_losses = train(base, old, steps=32)
before = copy.deepcopy(base.state_dict())
print(f"The base knows {', '.join(old.classes)}: {alone(base, old):.0f}% right.")

# %% [markdown]
# Now the second task arrives, and the first one's training images are gone. There are two extreme
# ways to serve it without touching the base. We can copy the whole base and fine-tune the copy.
# Or we can use the base as a fixed feature extractor, and train only a head.

# %%
everything = with_new_head(base, len(new.classes))
everything_losses = train(everything, new)

head_only = with_new_head(base, len(new.classes)).eval().requires_grad_(False)
head_only.fc.requires_grad_()
head_losses = train(head_only, new)

for name, network, added in (
    ("Copy everything", everything, everything),
    ("Train only a head", head_only, head_only.fc),
):
    size = sum(p.numel() for p in added.parameters())
    print(f"{name}: {alone(network, new):.0f}% right, {size:,} new parameters")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The images are not channels-last, which breaks batch norm on Apple GPUs."):
    assert normalise(old.train.images[:8]).is_contiguous()
with display.claim("The head alone is less accurate."):
    assert alone(head_only, new) < alone(everything, new)

# %% [markdown]
# The copy doubles the model. The head costs next to nothing but is less accurate, because the
# base's last layers have specialised in telling the *old* classes apart. We want something in
# between.
#
# ## The idea: share the beginning
#
# Look at what the layers compute. The first convolution holds small colour filters, which we can
# show as pictures.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
filters = pretrained.conv1.weight  # [64, 3, 7, 7]
filters = filters[filters.flatten(1).norm(dim=1).argsort(descending=True)[:24]]
filters = 0.5 + filters / (2 * filters.abs().amax(dim=(1, 2, 3), keepdim=True))
display.images(
    {"": filters[:12], " ": filters[12:]},
    "Filters of the first convolution: edges, stripes and spots of colour.",
    credit="The 24 strongest first filters of the pretrained ResNet-18",
)

# %% [markdown]
# They find edges, stripes and spots of colour, which any class is made of. To see further in,
# we number the convolutions in the order in which they run. Each is followed by a **batch norm**,
# which standardises its channels. A hook catches what comes out: one **feature map** for each
# channel, bright where that channel responds.

# %%
def layers(network, kind):
    """The names of the layers of one kind. A ResNet lists them in running order."""
    return [name for name, m in network.named_modules() if isinstance(m, kind)]


def feature_maps(network, n, image):
    """The maps of convolution n, with the one that varies most first."""
    norm = network.get_submodule(layers(network, nn.BatchNorm2d)[n - 1])
    caught = []
    with norm.register_forward_hook(lambda _, x, out: caught.append(out.relu())):
        network(normalise(image[None]))
    maps = caught[0][0]  # [channels, height, width]
    return maps[maps.std(dim=(1, 2)).argsort(descending=True)]

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
photographs = course.photographs(224)
shown = {"input": [p.image for p in photographs]} | {
    f"conv. {n}": [feature_maps(pretrained, n, p.image)[0] for p in photographs] for n in (1, 4, 20)
}
display.images(
    shown,
    "Four photographs. Early maps trace their detail, and late ones mark a region.",
    titles=[[p.name for p in photographs]],
    credit="; ".join(dict.fromkeys(p.credit for p in photographs)),
    width=6,
)

# %% [markdown] tags=["slide"]
# Early layers answer "what does this spot look like?", which serves almost any class. Late layers
# answer "is one of my classes here?". So we share the first $n$ convolutions, the **trunk**, and
# clone the rest. The clone starts from the base's weights, gets a new head and trains on the new
# classes. It is called a **branch**.

# %% tags=["slide"]
display.diagrams.branch()

# %% [markdown]
# The number $n$ is the **cut**. Copying everything was $n = 0$, and training only a head was
# $n = 20$. Drag the cut, and watch both what the branch is handed and how much it no longer has
# to store.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
convolutions = map(pretrained.get_submodule, layers(pretrained, nn.Conv2d))
sizes = [convolution.weight.numel() for convolution in convolutions]


def show_cut(n):
    image = photographs[0].image
    maps = feature_maps(pretrained, n, image)[:3]
    return branch_plots.cut_through(sizes, n, image, maps)


display.slider(show_cut, n=[1, 3, 5, 7, 10, 12, 15, 17, 20], start=10)

# %% [markdown]
# Half the layers are far from half the model. A ResNet doubles its channels at each stage, so
# sharing 10 of the 20 convolutions saves only 6% of the weights. Most of them sit in the last
# five, just where the features turn special.
#
# ## Build it
#
# To share a layer is to hold the *same object*. We copy the base, and then put the base's own
# first $n$ convolutions and batch norms back in place of their copies. Those are frozen already,
# so `train` passes them by, and the backward pass ends at the cut.

# %% tags=["slide"]
def clone(base, n, classes):
    branch = with_new_head(base, classes)
    for kind in (nn.Conv2d, nn.BatchNorm2d):
        for name in layers(base, kind)[:n]:
            branch.set_submodule(name, base.get_submodule(name))  # not a copy
    return branch


cut = 15
branch = clone(base, cut, len(new.classes))
branch_losses = train(branch, new)

same = all(torch.equal(before[name], now) for name, now in base.state_dict().items())
print(f"The branch is {alone(branch, new):.0f}% right. The base is unchanged: {same}")

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
display.losses(
    [base_losses, branch_losses],
    "The loss falls for the base, and falls again for the branch.",
    title=f"This run: the base, then a branch at n = {cut}",
)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("Ten convolutions hold 6% of the weights, and the last five most."):
    assert len(sizes) == 20 and round(100 * sum(sizes[:10]) / sum(sizes)) == 6
    assert sum(sizes[15:]) > sum(sizes) / 2
with display.claim("The base is unchanged."):
    assert same and branch.conv1 is base.conv1
with display.claim("The branch learns its task well."):
    assert alone(branch, new) > 75 and branch_losses[-1] < branch_losses[0] / 2

# %% [markdown]
# Nothing is forgotten, because nothing that the old classes use has moved.
#
# ### A trap: batch norm
#
# No gradient does not mean no change. In training mode, a batch norm updates its running mean and
# variance on every forward pass. The habitual `branch.train()` would switch on the shared ones
# too, and they belong to the base. We try it on a spare base.

# %%
spare = copy.deepcopy(base)
careless = clone(spare, cut, len(new.classes)).train()  # the mistake
with torch.no_grad():
    careless(normalise(new.val.images))  # one forward pass, and no training

probe = normalise(old.val.images[::5])
moved = (spare.eval()(probe) - base(probe)).abs().max().item()
print(f"The base's logits have moved by up to {moved:.2f}.")

# %% [markdown]
# The new images have rewritten the trunk's statistics, and the guarantee is gone without one
# weight having changed. That is why `train` never calls `.train()`: `clone` has left each layer
# in its right mode.
#
# ## Joining the two

# %% [markdown] tags=["slide"]
# An image arrives with no note of its task. So we put the logits $z$ of base and branch side by
# side, under one softmax:
#
# $$p = \operatorname{softmax}\big([\, z^{\text{base}},\; z^{\text{branch}} \,]\big).$$
#
# The **combined accuracy** is the share of $N$ images $x_i$, old and new, whose likeliest class
# $F(x_i)$ is their label $d_i$:
#
# $$L_{\text{Acc}}(n) = \frac{1}{N} \sum_{i=1}^{N} \mathbf{1}\big[F(x_i) = d_i\big]. \tag{2}$$

# %% [markdown]
# The softmax keeps the order, so the largest logit wins. But adding a constant to all of a head's
# logits does not change its loss, so training leaves that constant open. We fix it by centring each
# head's logits on zero. To see what joining costs, we also score with a **task oracle**, which
# names each image's task, so that only that task's head is asked.

# %%
def joined(networks, images):
    logits = [network(normalise(images)) for network in networks]
    centred = [z - z.mean(dim=1, keepdim=True) for z in logits]
    return torch.cat(centred, dim=1)  # [images, all classes]


images = torch.cat([old.val.images, new.val.images])
labels = torch.cat([old.val.labels, new.val.labels])
logits = joined([base, branch], images)

is_new = torch.arange(logits.shape[1], device=logits.device) >= new.first  # [classes]
other_head = is_new != is_new[labels, None]  # [images, classes]
oracle = accuracy(logits.masked_fill(other_head, -torch.inf), labels)
print(f"With a task oracle: {oracle:.0f}%. Combined: {accuracy(logits, labels):.0f}%")

# %% [markdown]
# Two good classifiers have made a worse one. There are three ways to be wrong, and here are
# images of each, with the true class above the predicted one.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
names, said = old.classes + new.classes, logits.argmax(dim=1)
kinds = {
    "old, taken\nby the branch": ~is_new[labels] & is_new[said],
    "new, taken\nby the base": is_new[labels] & ~is_new[said],
    "right head,\nwrong class": (is_new[labels] == is_new[said]) & (said != labels),
}
found = {kind: wrong.nonzero()[:, 0] for kind, wrong in kinds.items()}
picked = {kind: rows[:: len(rows) // 7 + 1] for kind, rows in found.items()}
display.images(
    {f"{kind} ({len(found[kind])})": images[rows] for kind, rows in picked.items()},
    "Misclassified images in three rows. Most errors go to the wrong head.",
    titles=[[f"{names[labels[i]]}\n→ {names[said[i]]}" for i in rows] for rows in picked.values()],
    credit=f"This run: examples of the errors among {len(labels)} validation images",
)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("A forward pass in training mode changes the base."):
    assert moved > 0.01
with display.claim("Joining loses accuracy, and most errors go to the wrong head."):
    assert accuracy(logits, labels) < oracle - 3
    assert sum(map(len, found.values())) > 2 * len(found["right head,\nwrong class"])

# %% [markdown]
# Most errors go to the wrong head. An old image is *out of distribution* for the branch: nothing has
# taught it to give such an image low logits. The same holds for the base and a new image. We
# return to this below.
#
# ## Where to cut
#
# How does the combined accuracy depend on the cut? To find out, train a branch at **every** $n$.
# Here is that curve for ResNet-50, whose base knows 70 classes of CIFAR-100 and whose branch learns
# the other 30. Both learn from all their training images, and 5,000 others are set aside to score
# them. With nothing shared, the accuracy is level with the paper's.

# %% jupyter={"source_hidden": true} tags=["figure", "slide"]
# The figure
curves = {name: recorded.curves()[name] for name in branch_plots.SHOWN}
resnet50 = curves["resnet50, cifar100 70/30, seed 0"]
display.curve_accuracy(resnet50)

# %% [markdown]
# Sharing 45 of the 53 layers costs nothing that we can measure. The whole fall lies in the last
# eight, where the features have specialised. The base's accuracy is a straight line, because the base
# never changes. Each point is a training of its own, so on the level stretch neighbours differ by
# about a fifth of a point. Chapters 15 and 16 look for the last $n$ above the dashed line without
# training them all.
#
# The lower panel holds a surprise. Over the last five cuts the branch loses nothing more on its own
# classes, while the combined accuracy loses almost five points. What fails there is the joining. With
# an offset on the branch's logits (the library's `rule="calibrated"`), that fall is gone.
#
# Do not make a rule of one curve. Here is the paper's other split, 60/40, by the same recipe.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
other_split = curves["resnet50, cifar100 60/40, seed 0"]
display.curve_accuracy(other_split)

# %% [markdown]
# Again the early layers are free to share. But this fall begins sooner and is gentler, the branch
# itself weakens along with it, and at the last cut the offset does not help. Look at the first point
# too. It lies below each of the next thirty, and the dashed line hangs from that one training.
#
# ## What a cut saves
#
# Back on 70/30, the savings in parameters come late too. Those in time are spread more evenly, because early
# layers apply their few weights to large maps. A large $n$ is also much cheaper to *train*, which
# the search will use.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
display.curve_costs(resnet50)

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
display.origins(curves.values())

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The curve starts at the paper's accuracy, and only the last cuts lose."):
    a, s = torch.tensor(resnet50.column("joint")), resnet50.settings
    assert s["train_per_class"] is None and 0 < a[0] - published.SEARCHES[0][1] < 1
    assert a[0] - a[:46].min() < 0.3 and a[0] - a[-1] > 5
    assert 0.15 < a[:46].diff().abs().mean() < 0.25
    assert len(set(resnet50.column("base"))) == 1
with display.claim("The last fall is one of joining, and an offset takes it away."):
    alone, offset = (resnet50.column(name)[48:] for name in ("branch", "calibrated"))
    assert max(alone) - min(alone) < 0.6 and 4.5 < a[48] - a[-1] < 5 and min(offset) > a[0]
with display.claim("On 60/40 the fall is gentler, the branch weakens, and the first point is low."):
    b, alone = (torch.tensor(other_split.column(name)) for name in ("joint", "branch"))
    assert b[0] < b[1:31].min() and b[37:46].mean() < b[1:31].mean() - 0.5
    assert 2 < b.max() - b[-1] < a.max() - a[-1] and alone[-5:].max() < alone[:31].mean() - 2
    assert other_split.trials[-1].calibrated <= b[-1]
with display.claim("A large n is much cheaper to train."):
    assert resnet50.trials[-1].train_seconds < resnet50.trials[0].train_seconds / 2

# %% [markdown]
# ## What it does not fix
#
# The loss from joining is no accident of a small run. With a task oracle, a model scores the
# weighted mean of base and branch. The combined accuracy is well below that even with nothing
# shared, in the paper as in our records.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
starts = {
    f"Published: {name}": (int(name[-5:-3]) / 100, f["base"], f["branch"], f["joint"])
    for name, f in published.BRANCHING.items()
} | {
    f"Recorded: {name}": (c.split[0] / sum(c.split), t.base, t.branch, t.joint)
    for name, c in curves.items()
    for t in c.trials[:1]
}
at_zero = [
    {"Experiment": name, "Task oracle": share * a + (1 - share) * b, "Combined": both}
    for name, (share, a, b, both) in starts.items()
]
display.table(
    at_zero,
    "Accuracy (%) at n = 0. Recorded: on validation images.",
    note="The last row is of a short training, on part of the images.",
)

# %% [markdown]
# Part of that loss is unavoidable, since choosing among more classes is harder. The rest is the
# problem of chapter 1: **the two heads' logits were never compared in training**. Centring them
# was a convention, and nothing says that it is the right balance. Let us add a constant to the
# branch's logits.

# %% jupyter={"source_hidden": true} tags=["figure"]
# The figure
shifts = torch.linspace(-8, 8, 65)
hits = torch.stack([(logits + s * is_new).argmax(dim=1) == labels for s in shifts])
hits, of_new = 100 * hits.float().cpu(), is_new[labels].cpu()
series = {"all": hits, "old classes": hits[:, ~of_new], "new classes": hits[:, of_new]}
display.lines(
    shifts,
    {name: values.mean(dim=1) for name, values in series.items()},
    "Raising the branch's logits trades old classes for new ones.",
    xlabel="Constant added to the branch's logits",
    ylabel="Validation accuracy (%)",
    title="This run",
)

# %% [markdown]
# Every new image that the constant wins is paid for in old ones. To pick the best constant we would
# need the falling line, and that takes old images. And even the best stays below the task oracle.
# One number can balance two heads, but it cannot teach the branch to recognise an image that is
# out of its distribution.

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("Combined accuracy is well below that with a task oracle."):
    assert all(row["Task oracle"] - row["Combined"] > 5 for row in at_zero)
    assert hits.mean(dim=1).max() < oracle

# %% [markdown]
# ## A better way to join
#
# The heads cannot be compared, so let something else choose between them. The base never changes,
# so whatever we note about its features stays true after the images are gone. Its last features
# have specialised in the old classes. We take earlier ones: $h(x)$ is the mean of each channel at
# the end of the first three stages. Each task notes the mean $\mu_c$ of each of its classes, and
# how its images scatter about those means.

# %%
def midway(images):
    maps = base.forward_intermediates(normalise(images), [1, 2, 3], intermediates_only=True)
    return torch.cat([m.mean(dim=(2, 3)) for m in maps], dim=1)  # [images, 448]


def note(task):
    h, y = midway(task.train.images), task.train.labels - task.first
    means = torch.stack([h[y == c].mean(dim=0) for c in range(len(task.classes))])
    return means, (h - means[y]).T @ (h - means[y]), len(y)


notes = [note(old), note(new)]  # each is made while its task's images are at hand

# %% [markdown]
# The scatters add up to one covariance $S$. If every class is a Gaussian of that shape, its log
# probability is, up to a constant, linear in $h$:
#
# $$v_c = \mu_c^\top S^{-1} h - \tfrac12 \mu_c^\top S^{-1} \mu_c.$$
#
# This is a **linear discriminant**. Its logits $v_c$ share one scale, whichever task a class came
# with. We shrink $S$ a little towards a sphere, so that it can be inverted. And we divide by a
# **temperature** of 3, since a discriminant is overconfident.

# %%
def discriminant(h, notes):
    means, scatters, counts = zip(*notes, strict=True)
    means, S = torch.cat(means), sum(scatters) / sum(counts)
    S = 0.9 * S + 0.1 * S.diagonal().mean() * torch.eye(len(S), device=S.device)
    W = torch.linalg.solve(S, means.T)  # [448, all classes]
    return (h @ W - (means.T * W).sum(dim=0) / 2) / 3

# %% [markdown]
# Now split the decision in two. The discriminant alone says how likely each head is. A head's own
# logits count only among its own classes, so however large they are, they take no image from
# another head.

# %%
def route(logits, v, widths):
    heads = v.softmax(dim=1).split(widths, dim=1)
    within = (logits + v).split(widths, dim=1)
    shares = [p.sum(1, keepdim=True) * z.softmax(1) for p, z in zip(heads, within, strict=True)]
    return torch.cat(shares, dim=1)  # P(head) · P(class | head)


widths, features = [len(old.classes), len(new.classes)], midway(images)
routed = route(logits, discriminant(features, notes), widths)
print(f"One softmax: {accuracy(logits, labels):.0f}%. Task oracle: {oracle:.0f}%")
print(f"Routed: {accuracy(routed, labels):.0f}%")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("Routing wins back most of the loss."):
    assert accuracy(routed, labels) > (accuracy(logits, labels) + oracle) / 2
with display.claim("This is the library's rule."):
    tapped = Joined(CutGraph(copy.deepcopy(base)), [], taps=routing.midway_cuts(20))
    *_, taps = tapped.read(normalise(images[:4]))
    assert torch.allclose(routing.channel_means(taps), features[:4], atol=0.01)
    kept = [routing.summarise(midway(t.train.images), t.train.labels - t.first) for t in (old, new)]
    W, b = routing.discriminant(kept, *routing.ROUTINGS["midway"])
    assert (routing.route(logits, features @ W + b, widths) - routed).abs().mean() < 0.01

# %% [markdown]
# Most or all of the loss is won back, with no old image and no further training. The discriminant
# also helps among a head's own classes, so routing can even beat the heads with their oracle. This
# decision rule is not the paper's, and the library calls it `rule="midway"`. A few classes are an
# easy case: [chapter 16](16_layer_search.ipynb) tries it on a hundred.

# %% [markdown]
# ## The whole of it
#
# With `with_new_head`, `layers` and `train`, this is the paper's method, for any number of tasks. The
# base is itself a branch of the pretrained network that shares nothing. Every later branch grows
# from the base, at a cut of its own.

# %% tags=["slide"]
class CloneAndBranch:
    def __init__(self, pretrained):
        self.pretrained, self.parts = pretrained, []

    def learn(self, task, n=0, **recipe):
        source = self.parts[0] if self.parts else self.pretrained
        part = with_new_head(source, len(task.classes))  # clone
        for kind in (nn.Conv2d, nn.BatchNorm2d):  # share the first n, frozen
            for name in layers(source, kind)[:n]:
                part.set_submodule(name, source.get_submodule(name))
        train(part, task, **recipe)  # on the new images alone
        self.parts.append(part)

    def logits(self, images):  # Eq. 2 takes the largest of these
        heads = [part(normalise(images)) for part in self.parts]
        return torch.cat([z - z.mean(dim=1, keepdim=True) for z in heads], dim=1)

# %% [markdown]
# [`everlearn.core`](../book/core.md) does the same for any network and any training function. We
# hand it our base and our own `train`, and it must grow the same branch.

# %%
recipe = {"steps": 2, "lr": 5e-4}  # few steps, in which rounding cannot build up
ours = CloneAndBranch(pretrained)
ours.learn(old, **recipe)
ours.learn(new, n=11, **recipe)

graph = CutGraph(ours.parts[0])
theirs = Branch(graph, 11, len(new.classes)).fit(partial(train, task=new, **recipe))
model = Joined(graph, [theirs])  # images to all logits

expected = model(normalise(images))[:, new.first :]
difference = (ours.logits(images)[:, new.first :] - expected).abs().max()
print(f"Logits of up to {expected.abs().max():.2f} differ by {difference:.4f} at most.")

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("The listing agrees with the library, up to rounding."):
    assert difference < 0.05 * expected.abs().max()
with display.claim("A cut one layer further on would not agree."):
    other = clone(ours.parts[0], 12, len(new.classes))
    train(other, new, **recipe)
    assert (joined([other], images) - expected).abs().max() > 0.1 * expected.abs().max()

# %% [markdown]
# They agree up to rounding, where a cut one layer further on would not. The library adds one
# thing. Our listing stores the trunk once, but runs it again for every branch. To run it once we
# must hand the branch whatever crosses the cut, and a ResNet is not a chain: a shortcut
# carries each block's input past two convolutions. Some shortcuts hold a convolution of their
# own, here numbers 8, 13 and 18. The paper counts those too, 53 in all in ResNet-50, so a cut can
# fall inside a block.
#
# `CutGraph` asks `torch.fx` for the network's operations in running order, and cuts that list.
# Between blocks one tensor crosses. Inside one, as here, there are two. The rule uses no layer
# names, so it cuts other networks as well.

# %%
display.diagrams.cut(graph, 11)

# %% jupyter={"source_hidden": true} tags=["claims"]
# Tests of what the text says
with display.claim("One tensor crosses between blocks, and two inside one."):
    assert [len(graph.across(n)) for n in (10, 11)] == [1, 2]

# %% [markdown]
# ## Summary
#
# - A branch shares the base's first $n$ convolutions, and trains a clone of the rest.
# - The base cannot forget, provided that the shared batch norms stay in evaluation mode.
# - Combined accuracy mostly falls with $n$, late and with noise. The savings in parameters come
#   late too.
# - Heads that were trained apart lose many points under one softmax, because neither has seen the
#   other's classes. Class statistics of the base's earlier features choose the head better.

# %% [markdown]
# ## Further reading
#
# - [Sarwar et al. (2019)](../book/bibliography.md#sarwar-2019) introduce clone-and-branch. Their motive is hardware:
#   look for the savings in energy, storage and training time.
# - [Kim et al. (2021)](../book/bibliography.md#kim-2021) restate it in their Section 2, and define the combined
#   accuracy. Compare the rows of their Table 1 to see the loss from joining.
# - [Yosinski et al. (2014)](../book/bibliography.md#yosinski-2014) cut a network at every layer and measure how well its
#   first part transfers. Theirs is the ancestor of our curves.
# - [Zeiler and Fergus (2014)](../book/bibliography.md#zeiler-2014) trace feature maps back to pixels, and show edges
#   turning into textures and then into parts of objects.

# %% [markdown]
# ## Exercises
#
# The folded cell holds the checks of your answers, so run it first. A solution is text, and does not
# run with the chapter. To try one, copy its code into a cell.

# %% jupyter={"source_hidden": true} tags=["checks"]
# The checks
@display.Check
def check_half(answer):
    assert float(answer) >= 17, "Later: the last convolutions weigh most."
    assert float(answer) == 17, "An earlier cut holds half already."


@display.Check
def check_split(answer):
    model = nn.Sequential(*[m for _ in "ab" for m in (nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2))])
    first, rest = answer(model, 2)
    assert len(first) == len(rest) == 2, "Cut just before the layer at `position`."
    assert first[0] is model[0], "The trunk must be the model's own layers, not a copy."
    assert rest[0] is not model[2], "Copy the branch, or training it changes the base."
    assert not first[1].training, "The trunk's batch norm must be in evaluation mode."
    assert rest[1].training, "The branch's own batch norm must be in training mode."

# %% [markdown]
# **1. Quick check.** At which $n$ does the trunk of ResNet-18 first hold half of the
# convolutions' weights? Guess, and then use the list `sizes`, which has the weights of each.

# %%
check_half(...)  # a cut in place of the dots


# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# At n = 17. A convolution's weights grow with the square of its channels, and the channels double at
# each stage, so the last stage outweighs all the others together.
#
# ```python
# half = next(n for n in range(len(sizes)) if sum(sizes[:n]) >= sum(sizes) / 2)
# check_half(half)
# ```
#
# </details>

# %% [markdown]
# **2. Code.** For a plain chain, cutting is slicing. Split an `nn.Sequential` before the layer at
# `position`. Return a shared trunk and a branch, each in the mode that it needs while the branch
# trains.

# %%
def split(model, position):
    raise NotImplementedError


check_split(split)

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# A slice holds the same layers, which is what sharing means, so only the rest is copied. The trunk is
# in evaluation mode, or its batch norms would learn the new images.
#
# ```python
# def split_solution(model, position):
#     return model[:position].eval(), copy.deepcopy(model[position:]).train()
#
#
# check_split(split_solution)
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("The checks accept the solutions, and give hints for mistakes."):
#     check_half.verify(half, wrong=[10, 18])
#     check_split.verify(
#         split_solution,
#         wrong=[
#             lambda model, k: (model[:k].eval(), model[k:].train()),
#             lambda model, k: [part.train() for part in split_solution(model, k)],
#         ],
#     )
# ```
# -->

# %% [markdown]
# **3. On paper.** A ResNet-18 has two branches, at $n = 15$ and $n = 18$. How many convolutions
# does one prediction run in our listing, and how many in the library?
#
# <details><summary>Answer</summary>
#
# Our listing runs three whole networks, so 60. The library runs the base once and then only what
# follows each cut: $20 + 5 + 2 = 27$.
#
# </details>

# %% [markdown]
# **4. Experiment.** Grow a second branch for the third task with `clone` and `train`, and join
# all three. What happens to the accuracy on the *first two* tasks' images, although neither of
# their networks has changed?

# %%
# Your experiment

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# It falls. No weight has moved, but a third head now competes for every image, and it can only take
# right answers away. The model forgets by interference among its heads.
#
# ```python
# third = clone(base, 15, len(tasks[2].classes))
# train(third, tasks[2])
# with_three = accuracy(joined([base, branch, third], images), labels)
# print(f"Two heads: {accuracy(logits, labels):.0f}%. Three heads: {with_three:.0f}%")
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("A third head lowers the accuracy on the first two tasks."):
#     assert with_three < accuracy(logits, labels)
# ```
# -->

# %% [markdown]
# **5. Experiment.** Cut torchvision's `densenet121()` with `CutGraph`. Its method `across(n)` lists what
# crosses a cut. How many tensors cross at most, and why?

# %%
# Your experiment

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# Twenty-five. Each layer of a dense block reads all the earlier ones. Inside the last of 24 layers,
# the block's input, 23 outputs and the half-finished layer are all needed.
#
# ```python
# from torchvision.models import densenet121
#
# dense = CutGraph(densenet121())
# most = max(len(dense.across(n)) for n in range(dense.n_layers + 1))
# print(f"Up to {most} tensors cross a cut.")
# ```
#
# </details>
#
# <!-- Tests of what the text says
# ```python
# with display.claim("Up to 25 tensors cross a cut of DenseNet-121."):
#     assert most == 25
# ```
# -->
