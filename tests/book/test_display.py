import html
import io
import json
import re
from itertools import cycle
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest
import torch
from PIL import Image

from everlearn import EverlearnError, search_shared_layers
from everlearn.photos.answers import Prediction
from everlearn_book import display, recorded
from everlearn_book.display import prediction_plots, traces
from everlearn_book.display.branch_plots import SHOWN
from everlearn_book.display.explorer import frame

MAIN, _, SMALL = SHOWN


def height(value):
    return display.bars(["x"], {"y": [value]}, f"A bar of {value}.", ylim=(0, 5))


def test_a_series_does_not_take_the_colour_of_a_method_beside_it():
    series = {name: [1, 2] for name in ("mine", "KOPPA", "yours", "CODA")}
    (bars,), (lines,) = (
        draw([1, 2], series, "").figure.axes for draw in (display.bars, display.lines)
    )
    assert len({bar.get_facecolor() for bar in bars.patches}) == 4
    assert len({line.get_color() for line in lines.lines}) == 4


def test_a_row_without_images_says_so():
    (axes,) = display.images({"mistakes": []}, "").figure.axes
    assert [text.get_text() for text in axes.texts] == ["none"]


def test_a_slider_holds_every_frame_with_its_own_alt_text():
    bundle = display.slider(height, value=[1, 2, 3], start=2)._repr_mimebundle_()
    assert set(bundle) == {"text/html", "text/plain"}
    frames, texts = (
        json.loads(html.unescape(re.search(f'data-{name}="(.*?)"', bundle["text/html"])[1]))
        for name in ("frames", "texts")
    )
    shown = [(texts[picture], texts[alt]) for picture, alt, _ in frames]
    assert shown == [(height(value).address(), f"A bar of {value}.") for value in (1, 2, 3)]
    assert f'<img src="{shown[1][0]}" alt="A bar of 2."' in bundle["text/html"]


def test_a_slider_of_too_many_frames_is_refused_before_one_is_drawn():
    with pytest.raises(EverlearnError, match="10,000 settings"):
        display.slider(None, a=range(100), b=range(100))


def test_a_frame_that_cannot_be_drawn_fails_its_cell():
    with pytest.raises(ZeroDivisionError):
        display.slider(lambda value: height(1 / value), value=[1, 0])


def test_users_text_stays_text():
    name = r"<b>$\broken{$</b>"
    assert html.escape(name) in display.table([{"class": name}], name).data
    assert "<b>" not in display.table([{"class": name}], name).data
    assert display.bars([name], {name: [1]}, "A bar.", title=name).encoded().startswith(b"\x89PNG")
    page = display.slider(lambda choice: height(1), choice=[name]).html
    assert "<b>" not in page


def test_a_table_shows_what_exists_and_one_line_says_how_to_run_the_rest():
    result = recorded.results("koppa", "quick")[0]
    page = display.compare([result]).data
    assert re.findall("<th>(.*?)</th>", page) == [
        "Method", "This run", "Recorded, quick", "Recorded, laptop", "Published"
    ]  # fmt: skip
    assert page.count("everlearn run METHOD") == 1
    page = display.compare([result.model_copy(update={"changes": {"epochs": 99}})]).data
    assert re.findall("<th>(.*?)</th>", page) == ["Method", "This run"]


@pytest.mark.parametrize("strategy", traces.STRATEGIES)
def test_the_explorer_steps_through_the_real_search(strategy):
    cases = zip(recorded.curves().items(), cycle(traces.THRESHOLDS[1::3]), strict=False)
    for (name, curve), threshold in cases:
        accuracy = curve.column("joint")
        found = search_shared_layers(accuracy.__getitem__, len(accuracy) - 1, threshold, strategy)
        shown = frame(name, strategy, threshold)
        assert list(shown.problem.history) == found.history, f"Record anew: {traces.COMMAND}"
        assert shown.alt.endswith(f"chooses n = {found.best}.")
        assert shown.note.startswith(f"Chosen: n = {found.best},")
        assert ElementTree.fromstring(urlopen(shown.address()).read()).tag.endswith("svg")


def test_the_explorer_says_why_it_chose_its_cut():
    assert frame(MAIN, "bisection", 2.0).note.splitlines()[:5] == [
        "Chosen: n = 49, the largest trained cut that met the target.",
        "Target: 70.44% at n = 0, less 2, is 68.44%.",
        "Met it: 0 (70.44%), 27 (70.32%), 41 (70.28%), 48 (69.66%), 49 (69.10%).",
        "Missed it: 50 (68.34%), 51 (67.92%).",
        "Stopped: 49 met the target and 50 missed it, so no gap is left.",
    ]
    assert "Stopped: its budget of 7 trainings was spent." in frame(MAIN, "ei", 2.0).note
    assert "Training all 54 cuts finds n = 51," in frame(MAIN, "ei", 3.0).note
    assert "Stopped: the last cut met the target" in frame(SMALL, "crossing", 4.0).note


def test_the_explorer_holds_every_threshold_of_every_curve_and_refuses_an_unknown_one():
    page = display.explorer(list(recorded.curves())).html
    frames = json.loads(re.search('data-frames="(.*?)"', page)[1])
    assert len({alt for _, alt, _ in frames}) == len(recorded.curves()) * 3 * 21
    with pytest.raises(EverlearnError, match=f"Did you mean '{MAIN}'"):
        display.explorer([MAIN.replace(",", "")])


def test_the_confusion_matrix_and_the_gallery_show_the_mistakes(folder):
    odd, path = r"$\broken{$", str(folder / "class0" / "0.png")
    said = [Prediction(path, odd, 0.9), Prediction(path, odd, 0.4), Prediction(path, "b", 0.6)]
    truth = [odd, "b", "b"]
    matrix = display.confusion_matrix(truth, [p.label for p in said])
    assert f"2 of 3 images are right. b is taken for {odd} 1 time" in matrix.alt
    gallery = display.gallery(said, truth, count=2)
    titles = [axes.get_title() for axes in gallery.figure.axes[:3]]
    assert titles == [f"{odd} 40%\nis b", "b 60%\nright", ""]
    assert matrix.encoded() != gallery.encoded()


def test_a_mistake_is_shown_under_whole_names_and_in_true_colours(folder):
    long, path = "Arla-Ecological-Medium-Fat-Milk", str(folder / "class0" / "0.png")
    said = [Prediction(path, "b", 0.4), Prediction(path, long, 0.9)]
    gallery = display.gallery(said, [long, "b"], count=1, surest=True)
    panel = gallery.figure.axes[0]
    assert "".join(panel.get_title().split()) == f"{long}90%isb"
    assert panel.get_xlabel() == "0.png"
    assert len(Image.open(io.BytesIO(gallery.encoded())).getcolors(10**6)) > 256
    (axes,) = display.confusion_matrix([long, "b"], ["b", long]).figure.axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == [long, "b"]


def test_the_plots_of_confidence_and_rejection_say_what_they_show():
    sure, right = torch.tensor([0.95, 0.95, 0.55, 1.0]), torch.tensor([True, False, True, False])
    error = (abs(2.9 - 1) + abs(0.55 - 1)) / 4
    note = prediction_plots.reliability(sure, right).note
    assert "86% sure on average, and 50% right" in note
    assert float(note.split()[-1].rstrip(".")) == pytest.approx(error, abs=1e-3)
    note = prediction_plots.rejection(sure, torch.tensor([0.5, 2.0]), 0.97).note
    assert re.findall(r"\d+%", note) == ["75%", "50%"]


def test_no_chapter_shows_a_curve_that_project_3_keeps_unseen():
    unseen = recorded.curves().keys() - set(SHOWN)
    assert len(unseen) >= 3
    for chapter in (Path(__file__).parents[2] / "notebooks").glob("[0-9]*.ipynb"):
        text = chapter.read_text(encoding="utf-8")
        assert not [name for name in unseen if name in text]
        assert text.count("recorded.curves()") == text.count("recorded.curves()[")
