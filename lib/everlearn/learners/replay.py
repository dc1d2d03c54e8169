"""ER, experience replay (Chaudhry et al., 2019): the baseline that keeps old images."""

from collections.abc import Iterator

import torch
from torch import Tensor

from everlearn.data.memory import ImageMemory
from everlearn.data.tasks import Task
from everlearn.learners.base import Learner
from everlearn.learners.finetune import FineTune
from everlearn.settings import Settings


class KeepsImages(Learner):
    """Adds a store of old images to a learner, and `old_batches` from it while a task trains."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.memory = ImageMemory().to(self.device)
        self.old_batches: Iterator[tuple[Tensor, Tensor]] = iter(())

    def begin_task(self, task: Task) -> None:
        super().begin_task(task)
        size, random = self.vit.image_size, self.random("replay")
        self.old_batches = self.memory.replay(size, self.settings, random)

    def end_task(self, task: Task) -> None:
        super().end_task(task)
        self.old_batches = iter(())

    def extra_memory(self) -> dict[str, int]:
        return {**super().extra_memory(), "images": self.memory.pixels.nbytes}


class Replay(KeepsImages, FineTune):
    """Each step joins a batch of new images with a batch from a reservoir of old ones."""

    method = "er"

    def batch_loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        if self.first_new_class:
            old_pixels, places = next(self.old_batches)
            pixels = torch.cat([pixels, old_pixels])
            labels = torch.cat([labels, self.memory.labels[places]])
        return super().batch_loss(pixels, labels)

    def end_task(self, task: Task) -> None:
        super().end_task(task)
        images, capacity = task.train.shifted(self.first_new_class), self.settings.reservoir
        self.memory.offer(images, capacity, self.vit.image_size, self.random("reservoir"))
