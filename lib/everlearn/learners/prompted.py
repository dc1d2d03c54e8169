"""What the prompt methods share: a frozen ViT, a pool, and the optional one-versus-all head."""

from typing import Any

import torch
from torch import Tensor

from everlearn.data.images import Images
from everlearn.data.tasks import Task
from everlearn.errors import EverlearnError
from everlearn.heads.ova import OvaHead, task_scores, weigh_by_task
from everlearn.learners.base import Learner
from everlearn.prompts.pool import PromptPool
from everlearn.settings import Settings


class PromptLearner(Learner):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.prompt_layers > (depth := len(self.vit.model.blocks)):
            raise EverlearnError(
                f"{settings.backbone} has {depth} layers. Set prompt_layers to {depth} or less."
            )
        width = self.vit.width
        self.pool = PromptPool(
            settings.prompt_layers, settings.prompt_length, width, settings.masks
        )
        self.ova = OvaHead(width) if settings.ova else None
        self.to(self.device)

    def begin_task(self, task: Task) -> None:
        super().begin_task(task)
        s, tasks = self.settings, task.stream_length
        count = max(1, s.pool_size // tasks) if tasks else s.components_per_task
        self.pool.grow(len(self.task_classes) - 1, count, self.random("pool"))
        self.pool.requires_grad_(s.train_prompts)
        if self.ova:
            self.ova.grow(len(task.classes))

    def parameter_groups(self) -> list[dict[str, Any]]:
        s, pool = self.settings, self.pool
        rates = [(pool.prompts, s.prompt_lr), (pool.keys, s.key_lr), (pool.masks, s.key_lr)]
        parts = [(part, lr) for part, lr in [*rates, (self.ova, s.head_lr)] if part is not None]
        return super().parameter_groups() + [{"params": p.parameters(), "lr": r} for p, r in parts]

    def encode(self, pixels: Tensor, query: Tensor | None = None) -> Tensor:
        """Two passes: one without prompts gives the query, which picks the prompt for the other."""
        with torch.no_grad():
            tokens = self.vit.embed(pixels)
            query = self.vit.encode(tokens) if query is None else query
        return self.vit.encode(tokens, self.prompt(query))

    def prompt(self, query: Tensor) -> Tensor:
        return self.pool(query)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Eq. 5: the cross-entropy of h, plus the one-versus-all loss of g."""
        loss = super().loss(features, labels)
        if self.ova:
            seen = features if self.settings.ova_trains_prompts else features.detach()
            loss = loss + self.ova.loss(seen, labels)
        return loss

    def end_task(self, task: Task) -> None:
        self.pool.freeze()
        if self.ova and self.settings.prototypes:
            chosen = task.train.sample(self.settings.prototypes, self.random("prototypes"))
            labels = chosen.labels.to(self.device) + self.first_new_class
            self.ova.remember(self.features(chosen), labels)
            if self.settings.ova_refit:
                self.ova.refit(self.settings.refit_penalty)

    def scores(self, features: Tensor) -> Tensor:
        if not self.ova:
            return super().scores(features)
        return self.weighted_scores(features, self.ova, self.settings.ova_multiplies)

    def weighted_scores(self, features: Tensor, ova: OvaHead, multiplies: str) -> Tensor:
        """Eq. 6 and 7, from each image's own features."""
        outputs = self.head(features) if multiplies == "logits" else super().scores(features)
        return weigh_by_task(outputs, task_scores(ova(features), self.task_sizes), self.task_sizes)

    def extra_memory(self) -> dict[str, int]:
        return {"prototypes": self.ova.prototypes.nbytes} if self.ova else {}

    def queries(self, images: Images) -> Tensor:
        """q(x) as [images, D]. The ViT is frozen, so an image's query never changes."""
        return self.over(images, self.vit)

    def features_as_of(self, images: Images, queries: Tensor, task: int) -> Tensor:
        """The features as they were when `task` had just ended. Frozen components allow that."""
        return self.over(images, lambda pixels, q: self.vit(pixels, self.pool(q, task)), queries)
