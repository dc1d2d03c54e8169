"""Opening what `Learner.save` wrote."""

import os
from pathlib import Path

from everlearn.errors import EverlearnError
from everlearn.learners.base import FORMAT, FORMAT_VERSION, Learner
from everlearn.learners.methods import learner_class
from everlearn.model_files import read_model
from everlearn.prompts.backbones import weights_fingerprint
from everlearn.settings import Settings
from everlearn.storage import damaged


def load_learner(folder: str | os.PathLike[str], *, device: str = "auto") -> Learner:
    """A saved learner, ready to predict or to learn its next task, on any device."""
    manifest, tensors = read_model(Path(folder), FORMAT, FORMAT_VERSION)
    try:
        settings = Settings.checked({**manifest["settings"], "device": device})
        if weights_fingerprint(settings.backbone) != manifest["backbone_weights"]:
            raise EverlearnError(
                f"The weights of {settings.backbone} are not those that {folder} was trained on. "
                "Restore that checkpoint, or train the model again."
            )
        learner = learner_class(manifest["method"], settings)(settings)
        learner.build_vit(manifest["image_size"])
        learner.task_classes = [tuple(names) for names in manifest["task_classes"]]
        learner.restore(tensors)
    except (KeyError, TypeError) as error:
        raise damaged(Path(folder), error) from error
    return learner
