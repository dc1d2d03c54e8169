"""A base network and its trials, kept in the run store so that a stopped run resumes."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from everlearn.branching.measure import Trial
from everlearn.branching.model import BranchedNetwork, load_branched
from everlearn.data.datasets import dataset_name, load_dataset
from everlearn.data.tasks import fingerprint, make_tasks, require_validation, split_sizes
from everlearn.errors import EverlearnError
from everlearn.hardware import pick_device, pick_dtype
from everlearn.model_files import MANIFEST
from everlearn.runs.profiles import active_profile, make_branch_settings
from everlearn.runs.provenance import Provenance, provenance
from everlearn.runs.store import changed_settings, command_line, run_folder
from everlearn.storage import damaged, locked, read_json, write_json

FORMAT, FORMAT_VERSION = "everlearn trials", 1


class BranchStudy:
    """The tasks of a split such as 70/30, and the base that was trained on the first."""

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        split: Sequence[int] = (70, 30),
        *,
        profile: str | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if len(split) < 2:
            raise EverlearnError("A split needs a base and a branch. Give two sizes, as in 70,30.")
        self.settings = make_branch_settings(profile, seed, settings)
        self.device = pick_device(self.settings.device)
        data = active_profile(profile).data if data is None else data
        dataset = load_dataset(data)
        self.split = split_sizes(len(dataset.train), split)
        self.tasks = make_tasks(dataset, self.split, self.settings)
        require_validation(self.tasks)
        self.data = dataset_name(data)
        self.changes = changed_settings(self.settings, make_branch_settings(profile, seed, {}))

    @cached_property
    def base_folder(self) -> Path:
        """Splits that start with the same classes share one base."""
        identity = ("base", fingerprint(self.tasks[:1]), self.settings.model_dump())
        return run_folder(self._origin("base"), *identity)

    def base(self) -> BranchedNetwork:
        """A network that knows the first task and nothing else."""
        with locked(self.base_folder):
            if not (self.base_folder / MANIFEST).exists():
                network = BranchedNetwork(self.settings)
                network.learn(self.tasks[0])
                network.save(self.base_folder)
        return load_branched(self.base_folder, device=self.settings.device)

    def folder(self, *purpose: object) -> Path:
        return run_folder(self._origin(""), self.base_folder.name, fingerprint(self.tasks), purpose)

    def record(self, command: str, *options: object) -> dict[str, Any]:
        """The fields that every result file of this study holds."""
        return {
            "data": self.data,
            "data_fingerprint": fingerprint(self.tasks),
            "split": self.split,
            "changes": self.changes,
            "settings": self.settings.model_dump(),
            "provenance": self._origin(command, *options),
        }

    def _origin(self, command: str, *options: object) -> Provenance:
        s, split = self.settings, ",".join(map(str, self.split))
        words = (command, "--data", self.data, "--split", split, *options)
        line = command_line(*words, profile=s.profile, seed=s.seed, changes=self.changes)
        return provenance(line, self.device, pick_dtype(s.precision, self.device))


class TrialLog(dict[int, Trial]):
    """Finished trials by n. Each is on disk as soon as it is added."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "trials.json"
        if self.path.exists():
            content = read_json(self.path, FORMAT, FORMAT_VERSION)
            try:
                self.update({trial["n"]: Trial(**trial) for trial in content["trials"]})
            except (KeyError, TypeError, ValidationError) as error:
                raise damaged(self.path, error) from error

    def add(self, trial: Trial) -> None:
        self[trial.n] = trial
        trials = [trial.model_dump() for trial in self.values()]
        write_json(
            self.path, {"format": FORMAT, "format_version": FORMAT_VERSION, "trials": trials}
        )
