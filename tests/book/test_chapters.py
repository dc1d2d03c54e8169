import ast
import json
import re
from pathlib import Path

import jupytext
import numpy as np
import pytest
import yaml

from everlearn.experiments.sweeps.rows import spread
from everlearn.learners.registry import find_method
from everlearn_book import recorded
from everlearn_book.recorded import published

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted((ROOT / "notebooks").glob("*.ipynb"))
LOCAL_PATH = re.compile(
    r"(?<![\w/+.])/(home|Users|root|tmp|work|var|opt|usr)/|\b[A-Z]:\\\\\w|site-packages"
)
FOLDED = {"checks", "claims", "figure", "recap"}
every_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


def outputs(path):
    return [output for cell in jupytext.read(path).cells for output in cell.get("outputs", [])]


def test_every_source_has_its_notebook_and_its_place_in_the_contents():
    sources = sorted(path.stem for path in (ROOT / "notebooks").glob("[0-9]*.py"))
    assert sources == [path.stem for path in CHAPTERS] != []
    for page in ("book/_toc.yml", "README.md"):
        listed = re.findall(
            r"notebooks/(\d\d[a-z]?_\w+)", (ROOT / page).read_text(encoding="utf-8")
        )
        assert sorted(set(listed)) == sources


@every_chapter
def test_the_pair_is_in_sync(path):
    def cells(file):
        return [(c.cell_type, c.source, c.metadata.get("tags")) for c in jupytext.read(file).cells]

    assert cells(path) == cells(path.with_suffix(".py"))


@every_chapter
def test_it_is_stored_as_one_clean_quick_run(path):
    counts = [c.execution_count for c in jupytext.read(path).cells if c.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert outputs(path)[0].text.startswith("Profile: quick")
    assert not [o for o in outputs(path) if o.output_type == "error" or o.get("name") == "stderr"]
    assert "widgets" not in json.loads(path.read_bytes())["metadata"]  # the site would load scripts
    assert path.stat().st_size < 1_500_000


@every_chapter
def test_it_has_a_slider_that_a_phone_can_show_and_every_picture_has_alt_text(path):
    rich = [output for output in outputs(path) if "data" in output]
    sliders = [o.data["text/html"] for o in rich if "data-frames" in o.data.get("text/html", "")]
    assert sliders
    assert all(int(re.search(r'" width="(\d+)"', page)[1]) <= 480 for page in sliders)
    assert not [o for o in rich if "application/vnd.jupyter.widget-view+json" in o.data]
    for output in rich:
        assert all(output.metadata[kind]["alt"] for kind in output.data if "image/" in kind)


@every_chapter
def test_it_has_the_parts_of_a_lesson(path):
    cells = jupytext.read(path).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert re.findall(r"^## (.*)", text, re.M)[-3:] == ["Summary", "Further reading", "Exercises"]
    assert "**You will be able to**" in cells[0].source
    assert text.split("## Further reading")[1].count("bibliography.md#") >= 3
    assert sum("slide" in cell.metadata.get("tags", []) for cell in cells) >= 5
    assert not re.search(r"not run yet|\bLive\b", path.read_text(encoding="utf-8"))


@every_chapter
def test_the_reader_meets_no_assert_and_every_claim_is_in_a_folded_cell(path):
    claims = 0
    for cell in (cell for cell in jupytext.read(path).cells if cell.cell_type == "code"):
        tags, statements = set(cell.metadata.get("tags", [])), ast.parse(cell.source).body
        assert bool(tags & FOLDED) == cell.metadata.get("jupyter", {}).get("source_hidden", False)
        if "claims" in tags:
            assert not cell.outputs
            for statement in statements:
                assert re.match(
                    r"with display\.claim\(.*(assert|\.verify)", ast.unparse(statement), re.S
                )
                claims += 1
        elif "checks" not in tags:
            assert not re.search(r"\bassert|\.verify\(|\.claim\(", cell.source), cell.source
    solutions = (cell.source for cell in jupytext.read(path).cells if cell.cell_type == "markdown")
    assert claims + sum(text.count("display.claim(") for text in solutions) >= 5


@pytest.mark.parametrize(
    "path",
    CHAPTERS + sorted(recorded.FOLDER.glob("*/*.json")),
    ids=lambda p: f"{p.parent.name}/{p.name}",
)
def test_no_stored_output_holds_a_local_path(path):
    assert not LOCAL_PATH.search(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("text", ["saved to /home/me/x", "C:\\Users\\me", "in '/tmp/a'"])
def test_the_search_for_local_paths_finds_them(text):
    assert LOCAL_PATH.search(json.dumps(text))


@pytest.mark.parametrize(
    ("heading", "profile", "data", "measure"),
    [
        ("The doodles", "quick", "doodles", "drift"),
        ("CIFAR-100", "laptop", "cifar100", "forgetting"),
    ],
)
def test_the_readmes_table_is_what_was_recorded(heading, profile, data, measure):
    section = (ROOT / "README.md").read_text(encoding="utf-8").split(f"### {heading}")[1]
    rows = [line for line in section.split("\n#")[0].splitlines() if line.startswith("| ")][1:]
    assert len(rows) >= 4
    for row in rows:
        name = row.split(" | ")[0].removeprefix("| ")
        changes = {k: yaml.safe_load(v) for k, v in re.findall(r"`(\w+)=(\w+)`", name)}
        method = find_method(name.split(" (")[0]).method
        runs = recorded.results(method, profile, data, **changes)
        accuracies = [r.average_accuracy for r in runs]
        if (name, data) == ("CODA", "doodles"):  # trained with a second head, and read without it
            runs = recorded.results(method, profile, data, **changes, ova=True)
            accuracies = [r.readings["head"] for r in runs]
        other = spread([getattr(r, measure) for r in runs])
        assert row == f"| {name} | {len(runs)} | {spread(accuracies)} | {other} |"


def test_the_readmes_search_is_what_was_recorded():
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("### The layer search")[1]
    run = recorded.searches(70, 30)["crossing"]
    best, seen = run.searches[0].best, {trial.n: trial.joint for trial in run.trials}
    figures = seen[0], published.SEARCHES[0][1], seen[best], run.test_accuracy["joint"]
    assert re.findall(r"([\d.]+)%", section.split("\n#")[0]) == [f"{x:.1f}" for x in figures]
    assert f"{best} of the 53" in section


@pytest.mark.parametrize("split", ["70/30", "60/40"])
def test_the_references_full_curves_are_what_was_recorded(split):
    joint = np.array(recorded.curves()[f"resnet50, cifar100 {split}, seed 0"].column("joint"))
    theirs = published.BRANCHING[f"ResNet-50, CIFAR-100 {split}"]["joint"]
    steps = np.abs(np.diff(joint[:46]))
    figures = joint[0], theirs, joint[1:31].mean(), steps.mean(), steps.max()
    row = " | ".join([split, *(f"{x:.2f}" for x in figures)])
    assert f"| {row} |" in (ROOT / "book" / "recorded.md").read_text(encoding="utf-8")
