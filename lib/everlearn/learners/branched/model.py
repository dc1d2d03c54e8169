"""A base network, and branches that share its first layers."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.core.branching import Branch, CutGraph, Joined
from everlearn.data.batches import map_images
from everlearn.data.decoding import View
from everlearn.data.images import Images, Source, as_images
from everlearn.data.tasks import Task
from everlearn.learners.branched import routing
from everlearn.learners.branched.calibration import NOTED, best_offset, note
from everlearn.learners.branched.networks import layout_for, load_cnn
from everlearn.learners.branched.routing import ROUTINGS, Statistics
from everlearn.learners.branched.trunks import Relay, cached, chunked, cpu_chunk
from everlearn.learners.parts.fitting import fit_images
from everlearn.support.errors import EverlearnError, brief, enough_memory, users_mistake
from everlearn.support.hardware import autocast, default_device, pick_device, pick_dtype
from everlearn.support.model_files import (
    damaged_model,
    lineage_of,
    read_model,
    serialised,
    write_model,
)
from everlearn.support.seeding import generator, seeded_globally
from everlearn.support.settings import BranchSettings
from everlearn.support.storage import expanded

FORMAT = "everlearn branched model"


class Part(Branch):
    """A branch with its classes' names, and what it noted about its own images."""

    offset: Tensor  # added to its logits under the calibrated rule
    noted: Tensor  # its winning logits, from which later branches choose their offsets
    typical: Tensor  # its mean top logit

    def __init__(self, graph: CutGraph, n: int, classes: Sequence[str]) -> None:
        with users_mistake():
            super().__init__(graph, n, len(classes))
        self.classes = tuple(classes)
        for name, shape in {"offset": (), "typical": (), "noted": (NOTED,)}.items():
            self.register_buffer(name, self.head.get_parameter("bias").new_zeros(shape))

    @property
    def statistics(self) -> Statistics:
        """For the rules that route. A part has them only once `keep` was called."""
        return Statistics(*map(self.get_buffer, Statistics._fields))

    def keep(self, statistics: Statistics) -> None:
        for name, tensor in statistics._asdict().items():
            self.register_buffer(name, tensor.to(self.offset.device))


class BranchedNetwork(nn.Module):
    """The first task makes the base. Every later one becomes a branch, and changes nothing else."""

    method, can_reject = "branch", False
    mean: Tensor
    std: Tensor
    lineage: tuple[str, ...] = ()
    view = View()

    def __init__(self, settings: BranchSettings, download: bool = True) -> None:
        super().__init__()
        self.settings, self.device = settings, pick_device(settings.device)
        self.dtype = pick_dtype(settings.safe_precision, self.device)
        with seeded_globally(generator(settings.seed, "network")):
            pretrained = settings.pretrained and download
            cnn, mean, std = load_cnn(settings.network, pretrained, settings.image_size)
        self.layout = layout_for(cnn, self.device)
        with users_mistake():
            self.graph = CutGraph(cnn.to(self.device, memory_format=self.layout))  # type: ignore[call-overload]
        self.parts: Any = nn.ModuleList()  # the base, which is a branch at n = 0, then the others
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, device=self.device).view(-1, 1, 1))

    @property
    def classes(self) -> list[str]:
        """All class names so far, the base's first."""
        return [name for part in self.parts for name in part.classes]

    @property
    def task_classes(self) -> list[tuple[str, ...]]:
        return [part.classes for part in self.parts]

    @task_classes.setter
    def task_classes(self, renamed: list[tuple[str, ...]]) -> None:
        for part, names in zip(self.parts, renamed, strict=True):
            part.classes = names

    @property
    def task_sizes(self) -> list[int]:
        return [len(part.classes) for part in self.parts]

    @property
    def can_route(self) -> bool:
        return bool(self.parts) and all(hasattr(part, "means") for part in self.parts)

    def class_counts(self) -> list[int] | None:
        return torch.cat([p.counts for p in self.parts]).tolist() if self.can_route else None

    def weights_hash(self) -> str:
        """Of the base, or before the first task of the network from which it will start."""
        return hashlib.sha256(serialised(self.graph.network.state_dict())).hexdigest()[:16]

    def learn(self, task: Task, shared: int = 0) -> None:
        """Add the task's classes, as a branch that shares that many convolutions with the base.

        Under the paper's rule, the base's larger logits beat those of a branch that has had few
        steps of training. `everlearn.learn` sees to that, and searches for the cut.
        """
        self.attach(self.train_branch(task, shared))

    def check_new(self, task: Task) -> None:
        if known := sorted(set(task.classes) & set(self.classes)):
            raise EverlearnError(f"The network already knows {known[0]!r}. Leave that class out.")

    @enough_memory()
    def train_branch(
        self, task: Task, n: int, rescale: bool = False, relay: Relay | None = None
    ) -> Part:
        """Clone what follows cut n and train the clone on `task`. The network stays as it is.

        `rescale` scales its head, until its mean top logit on its own images is the base's.
        """
        self.check_new(task)
        if n and not self.parts:
            raise EverlearnError("There is no base to share yet. Learn the first task with n = 0.")
        s, random = self.settings, generator(self.settings.seed, "branch", len(self.parts))
        if min(len(task.train), s.batch_size) < 3 and not s.freeze_norms:
            raise EverlearnError(
                "Batch norm needs batches of several images. Give the task at least 3 training "
                "images, and set batch_size to 3 or more."
            )
        self.view = task.train.fit_view(self.view)
        with seeded_globally(random, self.device):  # dropout draws from the global generator
            part = Part(self.graph, n, task.classes)
            if relay and self.device.type == "cpu":
                part.shared = partial(relay.across, n)  # type: ignore[method-assign]
            part.fit(lambda branch: self._train(branch, task.train.seen_as(self.view), random))
        few = task.train.sample(NOTED, random)
        if rescale:
            top = self.branch_logits(part, few).amax(dim=1).mean()
            for parameter in part.head.parameters():
                parameter.mul_(self.parts[0].typical / top.clamp(min=1e-6))
        self._calibrate(part, few)
        if s.rule in ROUTINGS or self.can_route:
            self.note_statistics(part, task.train)
        return part

    def _train(self, branch: Branch, images: Images, random: torch.Generator) -> None:
        s, labels = self.settings, images.labels.to(self.device)
        if not self.parts:
            s = s.model_copy(update={"epochs": s.base_epochs, "cache_trunk": False})
        trunk = chunked(self._on_pixels(branch.shared), s.image_size, self.device)
        cache = cached(trunk, images, s.image_size, self.device) if s.cache_trunk else None

        def loss_of(pixels: Tensor, numbers: Tensor) -> Tensor:
            shared = cache(numbers) if cache else trunk(pixels)
            with autocast(self.device, self.dtype):
                logits = branch.tail(*shared)
            return F.cross_entropy(logits.float(), labels[numbers])

        for layer in branch.modules():
            if s.freeze_norms and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        head = [*branch.head.parameters()]
        body = [p for p in branch.parameters() if all(p is not own for own in head)]
        groups = [{"params": head, "lr": s.head_lr or s.lr}, {"params": body, "lr": s.lr}]
        title = f"branch at n = {branch.n}" if self.parts else "base"
        size = 1 if cache else s.image_size  # with a cache, the pixels go unused
        fit_images(groups, loss_of, images.numbered(), size, s, random, title)

    def _calibrate(self, part: Part, images: Images) -> None:
        new = self.branch_logits(part, images).cpu()
        part.noted.copy_(note(new, images.labels))
        part.typical.copy_(new.amax(dim=1).mean())
        if self.parts:
            base, old = self.parts[0], self.logits(images) + _offsets(self.parts)
            fading = old[:, : len(base.classes)].amax(dim=1).mean() / base.typical.clamp(min=1e-6)
            notes = [(len(p.classes), (p.noted + p.offset).cpu()) for p in self.parts]
            part.offset.fill_(best_offset(new, images.labels, old.cpu(), notes, float(fading)))

    def note_statistics(self, part: Part, images: Images) -> None:
        """Give a part what routing needs, from its own training images."""
        read = self._reader(self.graph if self.parts else CutGraph(part.tail), [])
        features = self._map_images(images, lambda pixels: read(pixels)[1])
        part.keep(routing.summarise(features.cpu(), images.labels))

    def attach(self, part: Part) -> None:
        self.parts.append(part.eval().requires_grad_(False))
        if len(self.parts) == 1:  # from now on, cuts go through the trained base
            self.graph = CutGraph(part.tail)

    def read(self, images: Images, *extra: Part) -> tuple[Tensor, Tensor]:
        """All heads' logits side by side, and the base's features to route by."""
        read = self._reader(self.graph, [*self.parts[1:], *extra])
        both = self._map_images(images, lambda pixels: torch.cat(read(pixels), dim=1))
        classes = sum(len(part.classes) for part in [*self.parts, *extra])
        return both[:, :classes], both[:, classes:]

    def logits(self, images: Images) -> Tensor:
        return self.read(images)[0]

    def branch_logits(self, part: Part, images: Images) -> Tensor:
        """The logits of one part, which need not be attached."""
        return self._map_images(images, self._on_pixels(part)).float()

    def probabilities_function(self, *extra: Part) -> Callable[[Tensor], Tensor]:
        """Pixels to the probabilities of all classes, by the network's rule."""
        parts = [*self.parts, *extra]
        read, decide = self._reader(self.graph, parts[1:]), decision_rule(parts, self.settings.rule)
        return lambda pixels: decide(*read(pixels))

    def probabilities(self, images: Images, *extra: Part) -> Tensor:
        return self._map_images(images, self.probabilities_function(*extra)).cpu()

    def answers(self, images: Images) -> tuple[Tensor, Tensor]:
        """As a `Learner`'s. Every image counts as familiar."""
        return self.probabilities(images), torch.ones(len(images))

    def predict(self, images: Iterable[Source] | Images | Source) -> list[str]:
        """A class name for each path or PIL image, which depends on that image alone."""
        if not (classes := self.classes):
            raise EverlearnError("The network has learned no class yet. Call learn(task) first.")
        if not len(images := as_images(images)):
            return []
        return [classes[i] for i in self.probabilities(images).argmax(dim=1).tolist()]

    def save(self, folder: str | os.PathLike[str], *extra: Part) -> None:
        """Write the base once, and of each branch only what follows its cut."""
        lineage = write_model(folder, FORMAT, *self.manifest_and_tensors(*extra))
        self.lineage = self.lineage if extra else lineage

    def manifest_and_tensors(self, *extra: Part) -> tuple[dict[str, Any], dict[str, Tensor]]:
        parts = [*self.parts, *extra]
        manifest = {
            "settings": self.settings.model_dump(mode="json"),
            "parts": [{"n": part.n, "classes": part.classes} for part in parts],
            "lineage": self.lineage,
            "view": self.view._asdict(),
        }
        tensors = nn.ModuleList(parts).state_dict(prefix="parts.")
        return manifest, {"mean": self.mean, "std": self.std, **tensors}

    def _reader(self, graph: CutGraph, branches: Sequence[Part]) -> Callable[[Tensor], Any]:
        midway = routing.midway_cuts(graph.n_convolutions) if self.settings.rule == "midway" else []
        joined = self._on_pixels(Joined(graph, branches, midway).read)

        def logits_and_features(pixels: Tensor) -> tuple[Tensor, Tensor]:
            logits, last, taps = joined(pixels)
            return logits.float(), routing.channel_means(taps) if midway else last.float()

        return logits_and_features

    def _on_pixels(self, function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        """`function` on pixels from 0 to 1, in the working precision."""

        def normalised(pixels: Tensor) -> Any:
            images = ((pixels - self.mean) / self.std).contiguous(memory_format=self.layout)
            with autocast(self.device, self.dtype):
                return function(images)

        return normalised

    def _map_images(self, images: Images, function: Callable[[Tensor], Tensor]) -> Tensor:
        size, chunk = self.settings.image_size, cpu_chunk(self.settings.image_size)
        images = images.seen_as(self.view)
        return map_images(function, images, size, self.device, self.dtype, cpu_chunk=chunk)


def decision_rule(parts: Sequence[Part], rule: str) -> Callable[[Tensor, Tensor], Tensor]:
    """From all heads' logits and the base's features to probabilities. `joint` is Eq. 2."""
    if rule not in ROUTINGS:
        offsets = _offsets(parts) if rule == "calibrated" else 0
        return lambda logits, _: (logits + offsets).softmax(dim=1)
    W, b = routing.discriminant([part.statistics for part in parts], *ROUTINGS[rule])
    sizes = [len(part.classes) for part in parts]
    return lambda logits, features: routing.route(logits, features @ W + b, sizes)


def _offsets(parts: Sequence[Part]) -> Tensor:
    return torch.cat([part.offset.expand(len(part.classes)) for part in parts])


def load_branched(folder: str | os.PathLike[str], *, device: str | None = None) -> BranchedNetwork:
    """Open what `BranchedNetwork.save` wrote, on `device` or EVERLEARN_DEVICE. No download."""
    manifest, tensors = read_model(folder := expanded(folder), FORMAT)
    try:
        settings = manifest["settings"] | {"device": device or default_device()}
        network = BranchedNetwork(BranchSettings.checked(settings), download=not manifest["parts"])
        for i, saved in enumerate(manifest["parts"]):
            network.attach(part := Part(network.graph, saved["n"], saved["classes"]))
            if f"parts.{i}.means" in tensors or network.settings.rule in ROUTINGS:
                part.keep(Statistics(*(tensors[f"parts.{i}.{n}"] for n in Statistics._fields)))
        network.load_state_dict(tensors)
        network.lineage = lineage_of(manifest)
        network.view = View(**manifest.get("view", {"earlier": True}))
    except (KeyError, TypeError, RuntimeError) as error:
        raise damaged_model(folder, brief(error)) from error
    return network
