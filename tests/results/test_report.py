"""report.html, in a real browser."""

import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise.results.report import render_report
from tests.browser import browser  # noqa: F401
from tests.scans import AWKWARD, Abstaining, awkward_table, scanned
from tests.tables import noisy_table


@pytest.fixture
def show(browser, tmp_path):  # noqa: F811
    """Opens a page at the width of a phone. It must load nothing, raise nothing and not scroll sideways."""
    context = browser.new_context(viewport={"width": 360, "height": 700}, offline=True)
    page, trouble = context.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))

    def open_page(path=tmp_path / "scan" / "report.html"):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        return page

    yield open_page
    context.close()
    assert trouble == []


def column(page, name):
    position = page.locator("#rows th").all_inner_texts().index(name) + 1
    return page.locator(f"#rows tbody tr:not([hidden]) td:nth-child({position})").all_inner_texts()


def test_shows_the_findings_and_sorts_and_filters_all_rows(tmp_path, show):
    frame, _ = noisy_table(1500)
    result = scanned(tmp_path, frame.assign(version=3))
    summary, page = result.summary, show()
    listed = frame.assign(score=result.verdicts["noise_score"])[result.verdicts["action"] != "keep"]
    assert page.inner_text(".lead dd") == "{:.1%} to {:.1%}".format(*summary["noise_rate_range"])
    assert "decide the sampled rows" in page.inner_text("#advice")
    assert page.locator(".heat tbody td").all_inner_texts()[1] == f"{summary['noise_matrix'][0][1]:.1%}"
    assert page.locator(".classes tbody tr").count() == 3
    assert page.locator(".histogram div").count() == 20
    assert "version" in page.inner_text("#ignored")

    page.click("#rows button:text-is('girth')")
    assert list(map(float, column(page, "girth"))) == listed["girth"].nsmallest(25).tolist()
    page.click("#rows button:text-is('girth')")
    page.click("#more")
    assert list(map(float, column(page, "girth"))) == listed["girth"].nlargest(100).tolist()
    page.fill("#search", str(listed["shade"].iloc[-1]))
    assert column(page, "row") == [str(listed.index[-1])]
    page.fill("#search", "")
    page.select_option("#action", "relabel")
    assert page.inner_text("#count").endswith(f"of {summary['actions']['relabel']} shown")


def test_users_text_takes_no_effect(tmp_path, show):
    result = scanned(tmp_path, awkward_table()[0], method="partitioning")
    # A notebook has no content policy to fall back on.
    (tmp_path / "cell.html").write_text('<meta charset="utf-8"><div style="overflow:auto">' + result._repr_html_())
    for path in (tmp_path / "cell.html", tmp_path / "scan" / "report.html"):
        page = show(path)
        assert page.evaluate("[window.ran, document.images.length]") == [None, 0]
        assert all(text in page.text_content("body") for text in AWKWARD[:4])
    assert page.evaluate("document.scripts.length") == 1
    assert sorted(page.locator(".heat tbody th").all_text_contents()) == sorted(AWKWARD[:4])


def test_the_analysts_report_has_sites_and_no_rows(tmp_path, show):
    data = {"north": noisy_table()[0], "south": noisy_table(noise=0.3, seed=1)[0]}
    summary = distnoise.scan(data, "label", out=tmp_path / "scan").summary
    page = show()
    assert page.locator("#rows").count() == 0
    rates = [f"{site['estimated_noise_rate']:.1%}" for site in summary["sites"].values()]
    assert page.locator("#sites .share").all_inner_texts() == rates


def test_several_label_columns(tmp_path, show):
    frame, _ = noisy_table()
    scanned(tmp_path, frame.assign(tall=(frame["height"] > 20) ^ (frame["shade"] < 0.05)), ["label", "tall"])
    page = show()
    assert page.locator("#labels td.text").all_inner_texts() == ["label", "tall"]
    assert page.locator(".heat").count() == 2
    assert set(column(page, "label")) <= {"label", "tall"}


def test_a_thousand_classes_have_errors_instead_of_a_matrix(tmp_path, show):
    frame = pd.DataFrame({"x": np.arange(3000) % 7, "label": [f"c{n}" for n in range(1000)] * 3})
    result = scanned(tmp_path, frame, method=Abstaining())
    errors = [{"given": "c7", "predicted": "c8", "rows": 2}]
    summary = result.summary | {"judged": True, "flagged": 2, "commonest_errors": errors}
    (tmp_path / "many.html").write_text(render_report(summary, result.shortlist), encoding="utf-8")
    page = show(tmp_path / "many.html")
    assert page.locator(".heat").count() == 0
    assert page.locator(".errors td").all_inner_texts() == ["c7", "c8", "2"]
    assert "900 more classes" in page.inner_text(".classes")


def test_nothing_flagged(tmp_path, show):
    scanned(tmp_path, noisy_table(noise=0, gap=12)[0])
    assert show().inner_text("h1") == "No label is flagged"


def test_cannot_judge_claims_no_rate(tmp_path, show):
    scanned(tmp_path, method=Abstaining())
    page = show()
    assert page.inner_text(".lead dd") == "unknown"
    assert "this method abstains" in page.inner_text("#warnings")
    assert "%" not in page.inner_text("body")
