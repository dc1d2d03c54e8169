"""Scoring a learner after each task. The held-out images stay here, out of its reach."""

from typing import Any

import torch
from torch import Tensor

from everlearn.data.images import Images
from everlearn.evaluation import diagnostics, metrics
from everlearn.learners.base import Learner
from everlearn.learners.koppa import Koppa
from everlearn.learners.prompted import PromptLearner


class Evaluator:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.images: list[Images] = []
        self.labels: list[Tensor] = []
        self.queries: list[Tensor] = []
        self.when_learned: list[Tensor] = []
        self.latest: list[Tensor] = []
        self.accuracy: list[list[float]] = []
        self.drift: list[list[float]] = []
        self.basis_ranks: list[int] = []

    @torch.no_grad()
    def add(self, images: Images) -> None:
        """Score all tasks so far, given the held-out images of the one just learned."""
        learner = self.learner
        self.images.append(images)
        self.labels.append(images.labels + learner.first_new_class)
        if isinstance(learner, PromptLearner):
            self.queries.append(learner.queries(images))
            pairs = zip(self.images, self.queries, strict=True)
            self.latest = [learner.over(x, learner.encode, q) for x, q in pairs]
        else:
            self.latest = [learner.features(x) for x in self.images]
        scores = map(learner.scores, self.latest)
        self.accuracy.append(list(map(metrics.accuracy, scores, self.labels)))
        self.drift.append([*map(diagnostics.drift, self.when_learned, self.latest), 0.0])
        self.when_learned.append(self.latest[-1])
        if isinstance(learner, Koppa):
            self.basis_ranks.append(learner.basis.rank)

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
        }
        if isinstance(learner, PromptLearner):
            fields["key_query_map"] = diagnostics.key_query_map(learner.pool, self.queries)
        if isinstance(learner, Koppa):
            fields["basis_ranks"] = self.basis_ranks
            fields["leakage"] = [100 * learner.basis.leakage(q) for q in self.queries]
        return fields
