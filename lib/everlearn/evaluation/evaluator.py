"""Scoring a learner after each task. The held-out images stay here, out of its reach."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from everlearn.data.images import Images
from everlearn.evaluation import diagnostics, leak, metrics
from everlearn.heads.ova import OvaHead
from everlearn.learners.base import Learner
from everlearn.learners.coda import Coda
from everlearn.learners.koppa import Koppa
from everlearn.learners.prompted import PromptLearner
from everlearn.model_files import read_model, write_model
from everlearn.storage import damaged

FORMAT, FORMAT_VERSION = "everlearn scores", 1
NUMBERS = ("accuracy", "drift", "basis_ranks", "train_seconds")
FEATURES = ("queries", "when_learned", "latest")


class Evaluator:
    def __init__(self, learner: Learner, held_out: Sequence[Images]) -> None:
        """`held_out` has an entry for every task of the stream, learned or not."""
        self.learner, self.held_out = learner, held_out
        self.queries: list[Tensor] = []
        self.when_learned: list[Tensor] = []
        self.latest: list[Tensor] = []
        self.accuracy: list[list[float]] = []
        self.drift: list[list[float]] = []
        self.basis_ranks: list[int] = []
        self.train_seconds = 0.0

    @property
    def labels(self) -> list[Tensor]:
        starts = accumulate(self.learner.task_sizes[:-1], initial=0)
        return [images.labels + start for images, start in zip(self.held_out, starts, strict=False)]

    @torch.no_grad()
    def score(self) -> None:
        """Add a row to the matrices, for all the tasks that the learner knows by now."""
        learner, old = self.learner, len(self.latest)
        images = self.held_out[: len(learner.task_classes)]
        if isinstance(learner, PromptLearner):
            self.queries += map(learner.queries, images[old:])
            pairs = zip(images, self.queries, strict=True)
            self.latest = [learner.over(x, learner.encode, q) for x, q in pairs]
        elif learner.features_move:
            self.latest = [*map(learner.features, images)]
        else:
            self.latest += map(learner.features, images[old:])
        self.accuracy.append(
            [*map(metrics.accuracy, map(learner.scores, self.latest), self.labels)]
        )
        moved = map(diagnostics.drift, self.when_learned, self.latest)
        self.drift.append([*moved, *[0.0] * (len(images) - old)])
        self.when_learned += self.latest[old:]
        if isinstance(learner, Koppa):
            self.basis_ranks.append(learner.basis.rank)

    def save(self, folder: Path) -> None:
        manifest = {"format": FORMAT, "format_version": FORMAT_VERSION}
        lists = {name: enumerate(getattr(self, name)) for name in FEATURES}
        tensors = {f"{name}.{t}": x.clone() for name, pairs in lists.items() for t, x in pairs}
        write_model(folder, manifest | {name: getattr(self, name) for name in NUMBERS}, tensors)

    def load(self, folder: Path) -> None:
        manifest, tensors = read_model(folder, FORMAT, FORMAT_VERSION)
        try:
            for name in NUMBERS:
                setattr(self, name, manifest[name])
        except KeyError as error:
            raise damaged(folder, error) from error
        for name in FEATURES:
            keys = (f"{name}.{t}" for t in range(len(self.held_out)))
            setattr(self, name, [tensors[k].to(self.learner.device) for k in keys if k in tensors])

    @torch.no_grad()
    def summary(self) -> dict[str, Any]:
        """The measured fields of a result."""
        learner = self.learner
        fields = {
            "accuracy_matrix": self.accuracy,
            "average_accuracy": metrics.average_accuracy(self.accuracy),
            "forgetting": metrics.forgetting(self.accuracy),
            "forgetting_per_step": metrics.forgetting_per_step(self.accuracy),
            "drift_matrix": self.drift,
            "wasserstein": list(map(diagnostics.wasserstein, self.when_learned, self.latest)),
            "trigger_rates": [
                diagnostics.trigger_rate(learner.scores(x), t, learner.task_sizes)
                for t, x in enumerate(self.latest)
            ],
            "readings": diagnostics.readings(learner, self.latest, self.labels),
            "extra_memory": learner.extra_memory(),
            "train_seconds": self.train_seconds,
            "task_classes": learner.task_classes,
            "image_size": learner.vit.image_size,
        }
        if isinstance(learner, Coda):
            fields["key_query_map"] = diagnostics.key_query_map(learner.pool, self.queries)
        if isinstance(learner, Koppa):
            fields["basis_ranks"] = self.basis_ranks
            fields["leakage"] = [100 * learner.basis.leakage(q) for q in self.queries]
        if isinstance(learner, PromptLearner) and isinstance(learner.ova, OvaHead):
            fields["leak"] = leak.leak_curves(learner, self.latest, self.labels)
        return fields
