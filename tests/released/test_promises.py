"""The models that a release saved keep opening."""

import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import everlearn

HERE = Path(__file__).parent
FREEZE = runpy.run_path(str(HERE / "freeze.py"))
RELEASES = sorted(path.parent.name for path in HERE.glob("*/answers.json"))
MODELS = sorted(f"{p.parts[-3]}/{p.parts[-2]}" for p in HERE.glob("*/*/model.json"))


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    return FREEZE["stream"](tmp_path_factory.mktemp("colours"))


def test_this_version_is_frozen():
    assert everlearn.__version__ in RELEASES, "Run tests/released/freeze.py with the new version."


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_model_opens_whole_answers_alike_and_learns_on(
    model, stream, tmp_path, monkeypatch
):
    folder, probes = HERE / model, FREEZE["probes"]()
    monkeypatch.chdir(folder.parent)
    answers = json.loads(Path("answers.json").read_text())[folder.name]
    if folder.name == "branched":
        opened = everlearn.load_branched(folder, device="cpu")
        assert opened.predict(probes) == answers
    else:
        opened = everlearn.load_learner(folder, device="cpu")
        expected = [(name, pytest.approx(confidence, abs=1e-3)) for name, confidence in answers]
        assert opened.classify(probes) == expected

    opened.save(tmp_path)
    then, now = (load_file(next(place.glob("tensors-*"))) for place in (folder, tmp_path))
    version = json.loads((folder / "model.json").read_text())["format_version"]
    if (opened.method, version) == ("focus", 1):  # whose sums have other names now
        then = {re.sub("^(discriminant|calibration)", "earlier", k): x for k, x in then.items()}
    torch.testing.assert_close({name: now[name] for name in then}, then, rtol=0, atol=0)

    if folder.name != "joint":  # which needs the old images
        opened.learn(stream[2])
        order = sorted if folder.name == "taught" else list  # a lesson sorts its classes
        old = [name for task in stream[:2] for name in order(task.classes)]
        assert opened.classes == [*old, *stream[2].classes]


@pytest.mark.parametrize("model", [model for model in MODELS if model.endswith("/taught")])
def test_a_saved_lesson_can_be_undone_and_redone(model, stream, tmp_path, monkeypatch):
    copy, probes = shutil.copytree(HERE / model, tmp_path / "model"), FREEZE["probes"]()
    monkeypatch.chdir((HERE / model).parent)
    answers = json.loads(Path("answers.json").read_text())["taught"]
    everlearn.undo(copy)
    assert everlearn.load_learner(copy, device="cpu").classes == sorted(stream[0].classes)
    everlearn.undo(copy, redo=True)
    assert everlearn.load_learner(copy, device="cpu").predict(probes) == [n for n, _ in answers]


def test_a_model_of_sums_learns_loses_a_class_and_goes_back(stream, tmp_path, monkeypatch):
    copy, probes = shutil.copytree(HERE / "0.2.0/taught", tmp_path / "model"), FREEZE["probes"]()
    monkeypatch.chdir(HERE / "0.2.0")
    before, counts = everlearn.predict(copy, probes), everlearn.info(copy).counts
    old, new = stream[0].test, stream[2]
    lesson = {
        name: new.train.subset((new.train.labels == c).nonzero())
        for c, name in enumerate(new.classes)
    }
    for change in (
        lambda: everlearn.learn(copy, lesson),
        lambda: everlearn.remove(copy, [*counts][-1]),
    ):
        change()
        assert json.loads((copy / "model.json").read_text())["format_version"] == 2
        files = old.sources + new.test.sources[:2]  # this backbone cannot tell the last colour
        assert [p.label for p in everlearn.predict(copy, files)] == [f.parent.name for f in files]
    for _ in range(2):
        everlearn.undo(copy)
    assert json.loads((copy / "model.json").read_text())["format_version"] == 1
    assert (everlearn.predict(copy, probes), everlearn.info(copy).counts) == (before, counts)
