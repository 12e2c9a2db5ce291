import pytest

from benchmarks.consortium import Consortium
from tests.sites.planted import LABELS, planted_sites, require_tested_distributed


@pytest.fixture(scope="session")
def site_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    frames, _ = planted_sites()
    for site, frame in frames.items():
        frame.to_csv(folder / f"{site}.csv", index=False)
    return {site: folder / f"{site}.csv" for site in frames}


@pytest.fixture(scope="session")
def running(tmp_path_factory, site_files):
    require_tested_distributed()
    with Consortium(tmp_path_factory.mktemp("service"), list(site_files), ["analyst", "leaver"]) as consortium:
        consortium.start_coordinator()
        labels = [word for label in LABELS for word in ("--label", label)]
        for site, path in site_files.items():
            consortium.start_site(site, "--data", f"trees={path}", "--id", "patient", *labels)
        yield consortium


@pytest.fixture
def service(running):
    """A coordinator and the sites a, b and c, all online."""
    running.wait_for("abc")
    return running
