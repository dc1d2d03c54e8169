"""A lesson and not a method: Eq. 7 with its task scores averaged over a test batch.

No learner predicts this way, and no accuracy outside a result's `leak` field comes from here.
"""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import torch
from torch import Tensor

from everlearn.data.images import Source, as_images
from everlearn.errors import EverlearnError
from everlearn.evaluation.metrics import accuracy
from everlearn.heads.ova import task_scores, weigh_by_task
from everlearn.learners.prompted import PromptLearner
from everlearn.seeding import generator

BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


@torch.no_grad()
def pooled_scores(learner: PromptLearner, features: Tensor, multiplies: str = "logits") -> Tensor:
    """Class scores for one batch, in which every image gets the batch's mean task scores."""
    if not learner.ova:
        raise EverlearnError("This learner has no task scores to pool. Train it with ova=True.")
    pooled = task_scores(learner.ova(features), learner.task_sizes).mean(dim=0, keepdim=True)
    return weigh_by_task(learner.outputs(features, multiplies), pooled, learner.task_sizes)


def pooled_predictor(learner: PromptLearner) -> Callable[[Iterable[Source]], list[str]]:
    """A `predict` that leaks, for the audit to catch."""

    def predict(images: Iterable[Source]) -> list[str]:
        best = pooled_scores(learner, learner.features(as_images(images))).argmax(dim=1)
        return [learner.classes[i] for i in best.tolist()]

    return predict


def pooled_accuracy(
    learner: PromptLearner,
    features: Sequence[Tensor],
    labels: Sequence[Tensor],
    batch_size: int,
    single_task: bool,
    multiplies: str = "logits",
) -> float:
    """A_N under pooling. Both lists hold a tensor for each task. Classes are always mixed."""
    x, counts = torch.cat(list(features)), [len(y) for y in labels]
    order = torch.randperm(len(x), generator=generator(0, "test batches"))
    task = torch.repeat_interleave(torch.tensor(counts))[order]
    groups = [order[task == t] for t in range(len(counts))] if single_task else [order]
    scores = x.new_empty(len(x), len(learner.classes))
    for rows in (rows for group in groups for rows in group.split(batch_size)):
        scores[rows] = pooled_scores(learner, x[rows], multiplies)
    return fmean(map(accuracy, scores.split(counts), labels))


def leak_curves(
    learner: PromptLearner, features: Sequence[Tensor], labels: Sequence[Tensor]
) -> dict[str, list[float]]:
    """A_N at each of `BATCH_SIZES`, under names such as `logits, single-task`."""
    return {
        f"{multiplies}, {name}": [
            pooled_accuracy(learner, features, labels, size, single_task, multiplies)
            for size in BATCH_SIZES
        ]
        for multiplies in ("logits", "probabilities")
        for name, single_task in (("single-task", True), ("shuffled", False))
    }
