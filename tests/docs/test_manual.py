"""The manual's examples run, and its links lead somewhere.

Examples that need object storage, a batch system or running sites are left to tests/cluster and tests/sites.
The walk-through runs on invented texts, and `distnoise review` is replaced by filling in the sheet.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import distnoise
from distnoise.cli import app
from tests.houses import graded, houses
from tests.scans import decide, read_review
from tests.tables import noisy_table
from tests.tickets import tickets
from tests.votes.crowd import crowd

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NEEDS_A_SERVICE = re.compile(r"s3://|--kit |results")
SYNOPSIS = re.compile(r"\[--")
FILE_OF_BLOCK = {"csv": "costs.csv", "toml": "policy.toml"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(line):
    arguments = shlex.split(line, comments=True)[1:]
    if arguments[0] == "review":
        sample = read_review(sheet := Path(arguments[1], "review.xlsx")).query("sampled == 'yes'")
        decisions = np.where(sample["action"] == "relabel", "accept", "keep").tolist()
        decide(sheet, dict(zip(sample["row"], decisions, strict=True)))
    else:
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code in ((0, 3, 4) if "--max-noise" in arguments else (0,)), (line, done.output)


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Writes the files that the examples speak of, and returns the variables that they take for granted."""
    monkeypatch.chdir(tmp_path)
    columns = {"height": "weight", "girth": "distance", "soil": "carrier", "label": "status"}
    orders = noisy_table(400)[0].rename(columns=columns).rename_axis("order").reset_index()
    loans = noisy_table(400, classes=2)[0].rename(columns={"label": "outcome"})
    loans["outcome"] = loans["outcome"].map({"ash": "repaid", "birch": "default"})
    songs = orders[["weight", "distance", "shade"]]
    moods = (songs > songs.median()).astype(int).set_axis(["calm", "fast", "loud"], axis=1)
    Path("exports").mkdir()
    for name, frame in {"orders.csv": orders, "exports/a.csv.gz": orders, "loans.csv": loans}.items():
        frame.to_csv(name, index=False)
    (votes := crowd(100)[0]).to_csv("votes.csv", index=False)
    houses(300)[0].rename(columns={"label": "price"}).to_csv("houses.csv", index=False)
    graded(300)[0].rename(columns={"label": "stars"}).to_csv("ratings.csv", index=False)
    songs.join(moods).to_csv("songs.csv", index=False)
    orders.to_excel("orders.xlsx", sheet_name="2024", index=False)
    news = tickets(600)[0]
    earlier_and_later = {"news": news[:500], "batch": news[500:], "history": orders, "today": orders[:100]}
    for name, frame in earlier_and_later.items():
        frame.to_csv(f"{name}.csv", index=False)
    halves = (half for array in (songs, moods) for half in np.split(array.to_numpy(), 2))
    return dict(zip(["X_train", "X_test", "Y_train", "Y_test"], halves, strict=True)) | {
        "distnoise": distnoise,
        "orders": orders,
        "loans": loans,
        "votes": votes,
        "X": orders.drop(columns="status"),
        "y": orders["status"],
        "north": loans[:200],
        "south": loans[200:],
    }


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_examples_run(page, names):
    for language, text in blocks(page):
        if language in FILE_OF_BLOCK:
            Path(FILE_OF_BLOCK[language]).write_text(text)
    for language, text in blocks(page):
        if language == "python" and not NEEDS_A_SERVICE.search(text):
            exec(compile(text, str(page), "exec"), names)
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("distnoise ") and not NEEDS_A_SERVICE.search(line) and not SYNOPSIS.search(line):
                run(line)


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_pictures_exist(page):
    for picture in re.findall(r'<img src="([^"]*)"', page.read_text()):
        assert (page.parent / picture).exists(), picture
