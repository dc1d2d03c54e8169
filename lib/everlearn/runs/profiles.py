"""The three sizes in which everything runs."""

import os
from dataclasses import dataclass
from typing import Any

from everlearn.errors import unknown
from everlearn.settings import Settings


@dataclass(frozen=True)
class Profile:
    name: str
    summary: str
    data: str
    """The dataset that the chapters use."""
    settings: dict[str, Any]
    """Departures from the defaults in `Settings`."""


_SMALL = {
    "backbone": "facebook/dinov2-small",
    "epochs": 3,
    "min_crop": 0.6,
    "val_per_class": 25,
    "prompt_lr": 0.03,  # at the paper's 1e-3, prompts barely move in so few steps
    "backbone_lr": 1e-5,
}
_QUICK = {"train_per_class": 60, "min_image_size": 56, "batch_size": 16, "flip": False}
_LAPTOP = {"train_per_class": 100, "test_per_class": 25, "min_image_size": 84, "batch_size": 32}

PROFILES = {
    profile.name: profile
    for profile in (
        Profile("quick", "the digits in 5 tasks, DINOv2-small", "digits", _SMALL | _QUICK),
        Profile(
            "laptop", "part of CIFAR-100 in 10 tasks, DINOv2-small", "cifar100", _SMALL | _LAPTOP
        ),
        Profile("paper", "all of CIFAR-100 in 10 tasks, ViT-B/16", "cifar100", {}),
    )
}


def active_profile(name: str | None = None) -> Profile:
    """The named profile, or else the one in EVERLEARN_PROFILE, or else `quick`."""
    name = name or os.environ.get("EVERLEARN_PROFILE") or "quick"
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]


def make_settings(profile: str | None, seed: int, changes: dict[str, Any]) -> Settings:
    chosen = active_profile(profile)
    device = os.environ.get("EVERLEARN_DEVICE") or "auto"
    start = {"profile": chosen.name, "seed": seed, "device": device}
    return Settings.checked(chosen.settings | start | changes)
