"""A base that is trained on the first classes, and the search that adds its branches."""

import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from everlearn.core.search import DEFAULT_STRATEGY, Problem, check_request, similarity_score
from everlearn.data.datasets import dataset_name, is_named, load_dataset
from everlearn.data.images import Images
from everlearn.data.protocols import class_order, split_sizes
from everlearn.data.tasks import (
    Task,
    fingerprint,
    make_tasks,
    require_validation,
    say_what_is_left_out,
)
from everlearn.experiments.layers.journal import Journal
from everlearn.experiments.layers.measure import Trials, pooled, score
from everlearn.experiments.layers.results import BranchSearch, SearchResult
from everlearn.experiments.layers.search import search_shared_layers
from everlearn.experiments.profiles import active_profile, make_branch_settings
from everlearn.experiments.provenance import (
    Provenance,
    changed_settings,
    command_line,
    provenance,
    run_folder,
)
from everlearn.learners.branched.model import FORMAT, BranchedNetwork, load_branched
from everlearn.support.errors import EverlearnError, users_mistake
from everlearn.support.hardware import pick_device, pick_dtype
from everlearn.support.model_files import MANIFEST, replaceable_model
from everlearn.support.storage import Damaged, locked

SIMILARITY_IMAGES = 10  # of each new class
# A few photographs must not wipe out what the network was pretrained on.
RECIPE = {"rule": "routed", "lr": 1e-4, "head_lr": 0.01, "freeze_norms": True, "batch_size": 16}


def recipe_for(images: Images) -> dict[str, Any]:
    """Departures from a profile. A CNN halves its input five times, so small ones are enlarged."""
    return RECIPE | {"image_size": max(64, min(2 * images.typical_size(), 224))}


class BranchStudy:
    """The tasks of a split such as 70/30, and the base that was trained on the first."""

    suits_photographs = False

    def __init__(self, data: Any = None, split: Sequence[int] = (70, 30), **settings: Any) -> None:
        profile, seed = settings.pop("profile", None), settings.pop("seed", 0)
        if len(split) < 2:
            raise EverlearnError("A split needs a base and a branch. Give two sizes, as in 70,30.")
        self.settings = make_branch_settings(profile, seed, settings)
        self.device = pick_device(self.settings.device)
        data = active_profile(profile).branching_data if data is None else data
        dataset = load_dataset(data)
        self.split = split_sizes(len(class_order([*dataset.train], self.settings)), split)
        self.tasks = make_tasks(dataset, self.split, self.settings)
        require_validation(self.tasks)
        s, self.data = self.settings, dataset_name(data)
        if not is_named(data) and "train_per_class" not in settings:
            say_what_is_left_out(dataset, self.tasks, s.profile)
        shrinks = "image_size" not in settings and self.tasks[0].train.typical_size() > s.image_size
        if shrinks and self.suits_photographs and not is_named(data):
            recipe = recipe_for(self.tasks[0].train)
            self.settings = make_branch_settings(profile, seed, recipe | settings)
            print(
                f"These images get the recipe for photographs, at {recipe['image_size']} pixels. "
                f"For that of the {s.profile} profile, set image_size={s.image_size}.",
                file=sys.stderr,
            )
        elif shrinks:
            print(
                f"The {s.profile} profile shrinks these images to {s.image_size} pixels a side. "
                f"For more detail and a longer wait, set image_size={2 * s.image_size} or more.",
                file=sys.stderr,
            )
        self.changes = changed_settings(self.settings, make_branch_settings(profile, seed, {}))

    @cached_property
    def untrained(self) -> BranchedNetwork:
        return BranchedNetwork(self.settings)

    def base(self) -> BranchedNetwork:
        """A network that knows the first task and nothing else, whatever tasks follow it."""
        with locked(folder := self.folder(self.untrained, "base", tasks=1)):
            if not (folder / "base" / MANIFEST).exists():
                network = BranchedNetwork(self.settings)
                network.learn(self.tasks[0])
                network.save(folder / "base")
        return self.stored(folder / "base")

    def stored(self, folder: Path) -> BranchedNetwork:
        """A network from the run store, where all can be made again."""
        try:
            return load_branched(folder, device=self.settings.device)
        except Damaged as error:
            raise Damaged(f"{folder} is damaged. Delete {folder.parent}, and run again.") from error

    def folder(self, network: BranchedNetwork, *purpose: object, tasks: int | None = None) -> Path:
        """The place in the run store for what grows from these very weights and images."""
        start = network.weights_hash(), fingerprint(self.tasks[:tasks]), self.settings.model_dump()
        return run_folder(self._origin(""), *start, purpose)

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
        return provenance(line, self.device, pick_dtype(s.safe_precision, self.device))


class StudyForUse(BranchStudy):
    """For a model that will be used: a user's photographs are not shrunk to the profile's size."""

    suits_photographs = True


def run_search(
    study: BranchStudy,
    threshold: float = 2.0,
    strategy: str = DEFAULT_STRATEGY,
    budget: int | None = None,
    answer: str = "largest",
) -> tuple[SearchResult, BranchedNetwork]:
    """Search each new task's cut on validation images, then score the model once on the test set.

    `similarity` is the older method: a sweep for the first new task, and Eq. 1 for the others.
    """
    with users_mistake():
        check_request(threshold, strategy, budget, answer)
    network, searches = study.base(), list[BranchSearch]()
    request = {"threshold": threshold, "strategy": strategy, "budget": budget, "answer": answer}
    for t in range(1, len(study.tasks)):
        options: dict = dict(request)
        if strategy == "similarity" and t == 1:
            options |= {"strategy": "sweep", "budget": None}
        elif strategy == "similarity":
            thetas = (_similarity(network, study.tasks[i]) for i in (1, t))
            options["similarity"] = (searches[0].best, *thetas)
        with locked(folder := study.folder(network, request, [s.best for s in searches])):
            searches.append(_search_task(network, study.tasks[: t + 1], folder, options))
        network = study.stored(folder / str(searches[-1].best))
    if not network.can_route:  # so that a later lesson can be routed, when these images are gone
        for part, task in zip(network.parts, study.tasks, strict=True):
            network.note_statistics(part, task.train)
    flags = [word for k, v in request.items() if v is not None for word in (f"--{k}", v)]
    return SearchResult(
        **study.record("search", *flags),
        strategy=strategy,
        threshold=threshold,
        searches=searches,
        test_accuracy=score(network, pooled(study.tasks, "test")),
    ), network


def check_search_folder(out: Path) -> None:
    """A search replaces no model but that of an earlier search, as that search left it."""
    if model := replaceable_model(out / "model", FORMAT):
        earlier = (
            SearchResult.load(out).searches if (out / SearchResult.file_name).exists() else None
        )
        cuts, changed = [p["n"] for p in model["parts"][1:]], model.get("undo") or model.get("redo")
        if earlier is None or changed or [s.best for s in earlier] != cuts:
            raise EverlearnError(
                f"{out / 'model'} holds a model that no search left there, or that has learned "
                "more since. Choose another --out."
            )


def _search_task(
    network: BranchedNetwork, tasks: Sequence[Task], folder: Path, options: dict
) -> BranchSearch:
    """Only the leading model is kept on disk, so the answer needs no second training."""
    s, n_layers = network.settings, network.graph.n_layers
    log, trials = Journal(folder / "trials.json", n_layers), Trials(network, tasks)
    history = [(n, trial[s.rule]) for n, trial in log.items()]

    def accuracy_of(n: int) -> float:
        trial, branch = trials.run(n)
        history.append((n, getattr(trial, s.rule)))
        problem = Problem(n_layers, options["threshold"], len(history), s.seed, tuple(history))
        if (leader := getattr(problem, options["answer"])) == n:
            network.save(folder / str(n), branch)
        log.add(n, trial.model_dump())
        for beaten in log.keys() - {leader}:
            shutil.rmtree(folder / str(beaten), ignore_errors=True)
        return history[-1][1]

    found = search_shared_layers(accuracy_of, n_layers, seed=s.seed, history=history, **options)
    return BranchSearch(**vars(found), trials=[*log.values()])


def _similarity(network: BranchedNetwork, task: Task) -> float:
    predictions = []
    for label in range(len(task.classes)):
        few = task.train.subset((task.train.labels == label).nonzero()[:SIMILARITY_IMAGES, 0])
        predictions.append(network.branch_logits(network.parts[0], few).argmax(dim=1).tolist())
    return similarity_score(predictions)
