"""What every method shares: learning a task, predicting and saving."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.data.batches import map_images
from everlearn.data.images import Images, Source, as_images
from everlearn.data.tasks import Task
from everlearn.errors import EverlearnError
from everlearn.hardware import pick_device, pick_dtype
from everlearn.heads.linear import GrowingLinear
from everlearn.model_files import write_model
from everlearn.prompts.backbones import load_backbone, weights_fingerprint
from everlearn.prompts.frozen import fold_layer_scales, lay_out_for_cpu
from everlearn.prompts.vit import PromptedViT
from everlearn.seeding import generator
from everlearn.settings import Settings
from everlearn.training import train

FORMAT, FORMAT_VERSION = "everlearn model", 1
ENLARGEMENT = 2.5  # at its own size, a 32-pixel image would be only four patches
Groups = list[dict[str, Any]]  # an optimiser's parameter groups


class Learner(nn.Module):
    """A ViT and a head h that learn one task at a time. A method overrides the hooks at the end."""

    method: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {}
    trains_backbone: ClassVar[bool] = False
    features_move: ClassVar[bool] = True  # whether a later task can change an old image's features
    revisits_classes: ClassVar[bool] = False  # whether a task may bring images of a known class

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.device = pick_device(settings.device)
        self.dtype = pick_dtype(settings.precision, self.device)
        self.task_classes: list[tuple[str, ...]] = []
        self.build_vit(settings.image_size or settings.min_image_size)
        self.head = GrowingLinear(self.vit.width).to(self.device)

    @property
    def classes(self) -> list[str]:
        """All class names so far, in the order in which they were learned."""
        return [name for names in self.task_classes for name in names]

    @property
    def task_sizes(self) -> list[int]:
        return [len(names) for names in self.task_classes]

    @property
    def first_new_class(self) -> int:
        return sum(self.task_sizes[:-1])

    def learn(self, task: Task) -> None:
        """Add the task's classes, from its training images alone. A failure changes nothing."""
        known = set(task.classes) & set(self.classes)
        if known and not self.revisits_classes:
            raise EverlearnError(
                f"The model already knows {min(known)!r}, and {self.method} cannot go back to a "
                "class. Leave that class out, or start a new model with the method carry."
            )
        self.choose_image_size(task)
        before = {name: tensor.clone() for name, tensor in self.learned_tensors().items()}
        self.task_classes.append(tuple(name for name in task.classes if name not in known))
        places = torch.tensor([*map(self.classes.index, task.classes)])
        try:
            self.begin_task(task)
            self.fit(Images(task.train.sources, places[task.train.labels].tolist()))
            self.end_task(task)
        except BaseException:
            self.task_classes.pop()
            self.restore(before)
            raise
        finally:
            self.zero_grad()

    def predict(self, images: Iterable[Source] | Images | Source) -> list[str]:
        """A class name for each path or PIL image, which depends on that image alone."""
        return [name for name, _ in self.classify(images)]

    def classify(self, images: Iterable[Source] | Images | Source) -> list[tuple[str, float]]:
        """As `predict`, with a confidence: the winning class's share of the positive scores."""
        if not (classes := self.classes):
            raise EverlearnError("The model has learned no class yet. Call learn(task) first.")
        if not len(images := as_images(images)):
            return []

        def winners(pixels: Tensor) -> Tensor:
            scores = self.scores(self.encode(pixels))
            shares = F.normalize(scores.clamp(min=0), p=1, dim=1)
            return torch.stack([scores.argmax(dim=1), shares.amax(dim=1)], dim=1)

        return [(classes[int(i)], share) for i, share in self.over(images, winners).tolist()]

    def features(self, images: Images) -> Tensor:
        """What the heads see, as [images, D]."""
        return self.over(images, self.encode)

    def over(self, images: Images, function: Callable[..., Tensor], *extras: Tensor) -> Tensor:
        return map_images(function, images, self.vit.image_size, self.device, self.dtype, *extras)

    def minimise(self, loss_of: Callable[[Tensor, Tensor], Tensor], images: Images) -> None:
        size, title = self.vit.image_size, f"{self.method}, task {len(self.task_classes)}"
        groups, random = self.parameter_groups(), self.random("batches")
        train(groups, loss_of, images, size, self.settings, random, title, self.after_step)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def random(self, purpose: str) -> torch.Generator:
        return generator(self.settings.seed, purpose, len(self.task_classes))

    def choose_image_size(self, task: Task) -> None:
        s = self.settings
        if not self.task_classes and s.image_size is None:
            wanted = round(ENLARGEMENT * task.train.typical_size())
            self.build_vit(max(s.min_image_size, min(wanted, s.max_image_size)))

    def build_vit(self, image_size: int) -> None:
        """A frozen ViT holds its weights in the working precision; a trained one in float32."""
        model = load_backbone(self.settings.backbone, image_size)
        model.requires_grad_(self.trains_backbone)
        if not self.trains_backbone:
            fold_layer_scales(model)
            model.to(self.dtype)
        self.vit = PromptedViT(model, self.settings.normalize).to(self.device)
        if self.device.type == "cpu" and not self.trains_backbone:
            lay_out_for_cpu(self.vit)

    def learned_tensors(self) -> dict[str, Tensor]:
        """All that training has changed. A frozen backbone is not among it."""
        tensors = self.state_dict().items()
        return {k: v for k, v in tensors if self.trains_backbone or not k.startswith("vit.")}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """The inverse of `learned_tensors`. Shapes follow the source, since they grow by task."""
        own = self.state_dict(keep_vars=True)
        for name in self.learned_tensors():
            own[name].data = tensors[name].to(self.device)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `everlearn.load_learner` reads."""
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "settings": self.settings.model_dump(),
            "backbone_weights": weights_fingerprint(self.settings.backbone),
            "image_size": self.vit.image_size,
            "task_classes": self.task_classes,
        }
        write_model(Path(folder), manifest, self.learned_tensors())

    # The hooks.

    def begin_task(self, task: Task) -> None:
        self.head.grow(len(task.classes))

    def fit(self, images: Images) -> None:
        """Run the training loop. From here on, a label is a position among all classes."""
        self.minimise(self.batch_loss, images)

    def parameter_groups(self) -> Groups:
        return [{"params": self.head.parameters(), "lr": self.settings.head_lr}]

    def encode(self, pixels: Tensor) -> Tensor:
        with self._autocast():
            return self.vit(pixels)

    def batch_loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """The loss of one step, for the methods that need more than the batch's features."""
        return self.loss(self.encode(pixels), labels)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy among the current task's classes, which leaves the old rows of h alone."""
        first = self.first_new_class
        return F.cross_entropy(self.head(features)[:, first:], labels - first)

    def after_step(self, progress: float) -> None:
        """Runs once the optimiser has moved. `progress` is 1 after a task's last step."""

    def end_task(self, task: Task) -> None:
        """The last chance to look at this task's images."""

    def scores(self, features: Tensor) -> Tensor:
        """[batch, classes]. The largest score in a row is the prediction."""
        return self.head(features).softmax(dim=1)

    def readings(self, features: Tensor) -> dict[str, Tensor]:
        """Scores under each decision rule that this trained model allows. `head` is h alone."""
        return {"head": self.head(features)}

    def extra_memory(self) -> dict[str, int]:
        """Bytes kept about old data, beyond the model's own weights (Table 7)."""
        return {}
