"""`distnoise review` as a process of its own, in a real browser."""

import json
import re
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

import distnoise
from distnoise import InputError
from distnoise.cleaning.desk import open_desk
from tests.browser import browser  # noqa: F401
from tests.houses import houses
from tests.scans import AWKWARD, awkward_table, decide, read_log, read_review, scanned
from tests.tables import noisy_table
from tests.tickets import tickets

expect.set_options(timeout=60_000)


@pytest.fixture
def start(tmp_path):
    """Starts a server, and returns it with its address."""
    started = []

    def start_server(folder=tmp_path / "scan"):
        command = [sys.executable, "-m", "distnoise", "review", folder, "--no-browser"]
        started.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return server, re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0]

    yield start_server
    for server in started:
        server.kill()
        server.communicate()


@pytest.fixture
def tab(browser):  # noqa: F811
    """Opens an address at the width of a phone. The page may load nothing from elsewhere, and raise nothing."""
    context, trouble = browser.new_context(viewport={"width": 360, "height": 700}), []

    def open_tab(address):
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith((address, "blob:")) or trouble.append(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(address)
        expect(page.locator("#card")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        return page

    yield open_tab
    context.close()
    assert trouble == []


def shown_row(page):
    return int(re.search(r"row ([\d,]+)", page.inner_text("#where"))[1].replace(",", ""))


def press(page, key, change=1):
    before = int(page.inner_text("#decided"))
    page.keyboard.press(key)
    expect(page.locator("#decided")).to_have_text(str(before + change))


def choose(page, typed):
    page.keyboard.press("c")
    page.keyboard.type(typed)
    press(page, "Enter")


def saved(tmp_path):
    lines = json.loads((tmp_path / "scan" / "decisions.json").read_text())["lines"]
    return {int(line["row"]): line["decision"] for line in lines}


def test_a_whole_review_by_keyboard(tmp_path, start, tab):
    frame, truth = tickets(1500, noise=0.15)
    scanned(tmp_path, frame)
    sheet = read_review(tmp_path / "scan" / "review.xlsx")
    page, asked = tab(start()[1]), []
    expect(page.locator("#similar li")).to_have_count(5)
    for _ in range(110):
        asked.append(row := shown_row(page))
        assert page.inner_text("#texts") == frame["message"][row]
        assert "speak" in page.inner_text("#reason")
        assert page.inner_text("#suggested") not in ("none", frame["label"][row])
        if truth[row] == frame["label"][row]:
            press(page, "k")
        elif truth[row] == page.inner_text("#suggested") and row % 2:
            press(page, "a")
        else:
            choose(page, truth[row].upper()[1:])
    assert set(asked[:100]) == set(sheet.query("sampled == 'yes'")["row"])
    assert (truth != frame["label"])[asked[100:]].all()
    expect(page.locator("#advice")).to_contain_text("would add little")
    low, high = map(float, re.findall(r"[\d.]+", page.inner_text("#range")))
    assert low <= 100 * (truth != frame["label"]).mean() <= high < low + 10

    removed = shown_row(page)
    press(page, "k")
    press(page, "z", -1)
    assert shown_row(page) == removed
    press(page, "r")
    unsure = shown_row(page)
    press(page, "u")
    with page.expect_download() as download:
        page.keyboard.press("l")
    download.value.save_as(tmp_path / "changes.xlsx")
    page.keyboard.press("w")
    expect(page.locator("#written")).to_contain_text("1 removed")
    cleaned = pd.read_csv(tmp_path / "data-clean.csv").set_axis(frame.index.drop(removed))["label"]
    assert cleaned[asked].tolist() == truth[asked].tolist()
    assert cleaned[unsure] == frame["label"][unsure] != truth[unsure]
    changed = [change["row"] for change in read_log(tmp_path / "data-clean.csv")[1]]
    assert sorted(read_review(tmp_path / "changes.xlsx")["row"]) == changed


def test_a_killed_server_loses_nothing(tmp_path, start, tab):
    scanned(tmp_path)
    server, address = start()
    page, rows = tab(address), []
    for key in "krk":
        rows.append(shown_row(page))
        press(page, key)
    server.kill()
    server.wait()
    waiting = shown_row(page)
    page.keyboard.press("k")
    expect(page.locator("#problem")).to_contain_text("not saved")
    assert shown_row(page) == waiting

    page = tab(start()[1])
    assert (page.inner_text("#decided"), shown_row(page)) == ("3", waiting)
    assert distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", accept="none")["removed"] == 1
    for named in (tmp_path / "scan", tmp_path / "scan" / "review.xlsx", tmp_path / "scan" / "decisions.json"):
        summary = distnoise.scan(tmp_path / "data.csv", "label", decisions=named).summary
        assert sorted(own["row"] for own in summary["decisions"]) == sorted(rows)
        assert not any("saved" in warning for warning in summary["warnings"])
    with pytest.raises(InputError, match=r"decisions\.json holds decisions"):
        scanned(tmp_path)


def test_two_tabs_overwrite_nothing_and_undo_their_own(tmp_path, start, tab):
    scanned(tmp_path)
    address = start()[1]
    one, other = tab(address), tab(address)
    first = shown_row(one)
    press(one, "k")
    press(other, "r")
    expect(other.locator("#problem")).to_contain_text("another tab")
    second = shown_row(other)
    press(other, "r")
    assert saved(tmp_path) == {first: "keep this row", second: "remove this row"}
    one.keyboard.press("z")
    expect(one.locator("#saved")).to_contain_text("Undone")
    assert saved(tmp_path) == {second: "remove this row"}
    with pytest.raises(InputError, match="already being reviewed"), open_desk(str(tmp_path / "scan"), None, [], None):
        pass


def test_refusals(tmp_path, start):
    scanned(tmp_path)
    address = urlsplit(start()[1])

    def status(path=address.path + "decide", method="POST", body='{"number": 0, "word": "keep"}', **headers):
        connection = HTTPConnection(address.netloc)
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        return connection.getresponse().status

    assert status("/", "GET") == status("/decide") == status(address.path[:-2] + "/decide") == 403
    assert status(Host="example.test") == status(address.path, "GET", Host=f"example.test:{address.port}") == 403
    assert status(Origin="http://127.0.0.1:1") == status(Origin="null") == status(Sec_Fetch_Site="same-site") == 403
    assert status(method="GET") == status(address.path + "../summary.json", "GET") == 404
    for body in ("{", '{"number": 99999, "word": "keep"}', '{"number": 0, "word": "relabel", "new_label": "oak"}'):
        assert status(body=body) == 400
    assert not (tmp_path / "scan" / "decisions.json").exists()
    assert status(Origin=f"http://{address.netloc}") == 200


def test_another_page_cannot_decide_or_frame(tmp_path, start, browser):  # noqa: F811
    scanned(tmp_path)
    address = start()[1]
    (tmp_path / "other.html").write_text(f'<iframe src="{address}"></iframe>')
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((tmp_path / "other.html").as_uri())
        request = {"method": "POST", "mode": "no-cors", "body": '{"number": 0, "word": "keep"}'}
        page.evaluate("([url, request]) => fetch(url, request).catch(() => {})", [address + "decide", request])
        assert page.frames[1].locator("#card").count() == 0
    assert not (tmp_path / "scan" / "decisions.json").exists()


def test_users_text_takes_no_effect(tmp_path, start, tab):
    scanned(tmp_path, awkward_table()[0], method="partitioning")
    page = tab(start()[1])
    expect(page.locator("#similar li")).to_have_count(5)
    assert AWKWARD[1] in page.text_content("#content")
    page.keyboard.press("c")
    assert sorted(page.locator("#classes li").all_text_contents()) == sorted(AWKWARD[:4])
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 1]


def test_the_sheet_and_the_page_share_a_sample(tmp_path):
    frame, wrong = noisy_table(1500)
    scanned(tmp_path, frame)
    sheet = tmp_path / "scan" / "review.xlsx"
    sample = read_review(sheet).query("sampled == 'yes'")["row"].tolist()
    verdict = {row: "remove" if wrong[row] else "keep" for row in sample}
    with open_desk(str(tmp_path / "scan"), None, [], None) as desk:
        card, asked = desk.opening()["card"], []
        for count in range(1, 71):
            asked.append(row := int(card["where"][0].removeprefix("row ").replace(",", "")))
            card = desk.decide(card["number"], verdict[row], None)["card"]
            if count == 40:
                assert desk.standing()["warnings"] == []
                decide(sheet, {row: verdict[row] for row in [row for row in sample if row not in asked][:30]})
                assert not desk.standing()["settled"]
                card = desk.opening()["card"]
        standing, measured = desk.standing(), desk.write()["measured"]
    assert (measured["reviewed"], measured["sample_open"], standing["settled"]) == (100, 0, True)
    assert standing["bounds"] == [measured["noise_rate"]["low"], measured["noise_rate"]["high"]]
    decide(sheet, {asked[0]: "keep" if wrong[asked[0]] else "remove"})
    with pytest.raises(InputError, match=r"decisions\.json, decision 1: .*another decision in .*review\.xlsx"):
        distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")


def test_at_a_site_and_with_several_label_columns(tmp_path):
    for seed, site in enumerate(("north", "south")):
        frame = noisy_table(seed=seed)[0]
        frame.assign(tall=frame["height"] > 20).to_csv(tmp_path / f"{site}.csv", index=False)
    data = {site: tmp_path / f"{site}.csv" for site in ("north", "south")}
    distnoise.scan(data, ["label", "tall"], out=tmp_path / "scan")
    with pytest.raises(InputError, match="at each site"), open_desk(str(tmp_path / "scan"), None, [], None):
        pass
    (folder,) = (path.parent for path in tmp_path.rglob("shortlist.parquet") if "north" in path.parts)
    with open_desk(str(folder), str(tmp_path / "clean.csv"), [], None) as desk:
        card = desk.opening()["card"]
        assert len(desk.similar(card["number"])) == 5
        desk.decide(card["number"], "remove", None)
        assert desk.changes().startswith(b"PK")
        assert desk.write()["removed"] == 1


def test_a_frames_scan_is_reviewed_without_its_rows(tmp_path):
    frame = noisy_table()[0]
    result = distnoise.scan(frame, "label", out=tmp_path / "scan")
    with open_desk(str(tmp_path / "scan"), None, [], None) as desk:
        desk.decide(desk.opening()["card"]["number"], "remove", None)
        with pytest.raises(InputError, match="read a frame"):
            desk.write()
    assert len(distnoise.apply(result)) == len(frame) - 1


def test_a_number_is_typed_and_checked_before_it_is_saved(tmp_path, start, tab):
    frame, _ = houses(200)
    scanned(tmp_path, frame.assign(label=frame["label"].round().astype(int)))
    page = tab(start()[1])
    row, suggested = shown_row(page), page.inner_text("#suggested")
    assert page.inner_text("#reason").startswith("usually ")
    assert page.inner_text("#other").endswith("Another number")
    page.keyboard.press("c")
    page.keyboard.type("490.5")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("holds whole numbers")
    choose(page, "490")
    assert suggested.isdecimal()
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")
    assert [(own["row"], own["new_label"]) for own in read_log(tmp_path / "clean.csv")[1]] == [(row, 490)]
