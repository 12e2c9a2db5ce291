import gzip
import shutil

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise import InputError
from tests.scans import Abstaining, decide, read_log, read_review, scanned, set_verdicts
from tests.tables import noisy_table


def expected(frame, verdicts):
    relabel = (verdicts["action"] == "relabel").to_numpy()
    labels = frame["label"].where(~relabel, verdicts["predicted_label"].to_numpy())
    return frame.assign(label=labels)[(verdicts["action"] != "remove").to_numpy()]


@pytest.fixture
def scan(tmp_path):
    scanned(tmp_path, method="partitioning")
    return tmp_path / "scan"


@pytest.mark.parametrize("method", ["committee", "partitioning"])
def test_carries_out_the_verdicts_and_logs_them(tmp_path, method):
    frame, wrong = noisy_table(gap=3)
    verdicts = scanned(tmp_path, frame, method=method).verdicts
    done = distnoise.apply(tmp_path / "scan", tmp_path / "new" / "clean.csv")

    cleaned = pd.read_csv(tmp_path / "new" / "clean.csv")
    pd.testing.assert_frame_equal(cleaned, expected(frame, verdicts).reset_index(drop=True))
    heading, changes = read_log(tmp_path / "new" / "clean.csv")
    assert heading["format_version"] == 1
    assert [c["row"] for c in changes] == verdicts.query("action in ('relabel', 'remove')")["row"].tolist()
    assert done["relabelled"] + done["removed"] == len(changes) > wrong.sum() / 2
    assert done["left_for_review"] == (verdicts["action"] == "review").sum()


def test_a_result_of_files_needs_no_folder(tmp_path):
    frame, _ = noisy_table()
    frame.to_parquet(tmp_path / "data.parquet")
    result = distnoise.scan(tmp_path / "data.parquet", "label")
    distnoise.apply(result, tmp_path / "clean.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "clean.parquet"), expected(frame, result.verdicts))


def test_several_files_become_a_folder_that_can_be_made_again(tmp_path):
    frame, _ = noisy_table()
    (tmp_path / "data" / "late").mkdir(parents=True)
    frame[:250].to_csv(tmp_path / "data" / "a.csv", index=False)
    frame[:0].to_csv(tmp_path / "data" / "b.csv", index=False)
    frame[250:].to_csv(tmp_path / "data" / "late" / "a.csv.gz", index=False)
    result = distnoise.scan(tmp_path / "data", "label", out=tmp_path / "scan")
    row = read_review(tmp_path / "scan" / "review.xlsx").query("source != 'a.csv'")["row"].iloc[0]
    (tmp_path / "list.csv").write_text(f"source,row,decision\nlate/a.csv.gz,{row},remove\n")

    with pytest.raises(InputError, match="names a folder"):
        distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")
    distnoise.apply(tmp_path / "scan", tmp_path / "clean")
    distnoise.apply(tmp_path / "scan", tmp_path / "clean", tmp_path / "list.csv")

    parts = [pd.read_csv(tmp_path / "clean" / name) for name in ("a.csv", "late/a.csv.gz")]
    wanted = expected(frame, result.verdicts).drop(250 + row)
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), wanted.reset_index(drop=True))
    assert (tmp_path / "clean" / "b.csv").read_bytes() == (tmp_path / "data" / "b.csv").read_bytes()


def test_rows_move_where_the_label_is_a_folder(tmp_path):
    frame = noisy_table()[0].rename_axis("n").reset_index()
    frame.to_parquet(tmp_path / "data", partition_cols=["label"])
    verdicts = distnoise.scan(tmp_path / "data", "label", id="n", out=tmp_path / "scan").verdicts
    assert distnoise.apply(tmp_path / "scan", tmp_path / "clean")["relabelled"] > 20
    cleaned = pd.read_parquet(tmp_path / "clean").sort_values("n")
    assert cleaned["label"].tolist() == expected(frame, verdicts.sort_values("n"))["label"].tolist()


def test_label_columns_of_several_types(tmp_path):
    frame, _ = noisy_table(60)
    frame = frame.assign(size=np.arange(60) % 3, fresh=np.arange(60) % 2 == 0)
    frame.to_parquet(tmp_path / "data.parquet")
    labels = ["label", "size", "fresh"]
    distnoise.scan(tmp_path / "data.parquet", labels, method=Abstaining(), out=tmp_path / "scan")

    def change(verdicts):
        for row, label, action, new in [
            (0, 1, "relabel", "2"),
            (1, 0, "relabel", "ash"),
            (1, 2, "remove", "true"),
        ]:
            verdicts.loc[3 * row + label, ["action", "predicted_label"]] = action, new

    set_verdicts(tmp_path / "scan", change)
    (tmp_path / "list.csv").write_text("row,label,decision\n0,fresh,FALSE\n5,size,0\n")
    done = distnoise.apply(tmp_path / "scan", tmp_path / "clean.parquet", tmp_path / "list.csv")

    frame.loc[0, ["size", "fresh"]], frame.loc[5, "size"] = (2, False), 0
    cleaned = pd.read_parquet(tmp_path / "clean.parquet")
    pd.testing.assert_frame_equal(cleaned.reset_index(drop=True), frame.drop(1).reset_index(drop=True))
    assert (done["relabelled"], done["removed"]) == (3, 1)


def test_compression_stays_and_the_name_must_say_so(tmp_path):
    noisy_table()[0].to_csv(tmp_path / "data.csv.gz", index=False)
    distnoise.scan(tmp_path / "data.csv.gz", "label", method=Abstaining(), out=tmp_path / "scan")
    for name in ("clean.csv", "clean.parquet.gz"):
        with pytest.raises(InputError, match=r"End --out with '\.csv\.gz'"):
            distnoise.apply(tmp_path / "scan", tmp_path / name)
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv.gz")
    before, after = (gzip.decompress((tmp_path / f"{n}.csv.gz").read_bytes()) for n in ("data", "clean"))
    assert before == after


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("data.csv", "replace the input"),
        ("link.csv", "replace the input"),
        (".", "replace the input"),
        ("scan", "damage the scan"),
        ("scan/verdicts.parquet/more.csv", "damage the scan"),
        ("thesis.csv", "not the unchanged output"),
        ("edited.csv", "not the unchanged output"),
        ("thesis.csv/clean.csv", "under a file"),
    ],
)
def test_never_writes_over_an_only_copy(tmp_path, scan, out, message):
    (tmp_path / "link.csv").symlink_to(tmp_path / "data.csv")
    (tmp_path / "thesis.csv").write_text("my work")
    distnoise.apply(scan, tmp_path / "edited.csv")
    with (tmp_path / "edited.csv").open("a") as file:
        file.write("1,2,3,clay,ash\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=message):
        distnoise.apply(scan, tmp_path / out)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_failure_leaves_the_earlier_output_and_nothing_else(tmp_path, scan, monkeypatch):
    distnoise.apply(scan, tmp_path / "clean.csv")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def disk_full(reader, spans, labels, edits, out):
        out.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("distnoise.table.text.lines.LineReader.rewrite", disk_full)
    for out in ("clean.csv", "new/folder/clean.csv"):
        with pytest.raises(distnoise.DistnoiseError, match="No space left"):
            distnoise.apply(scan, tmp_path / out)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_refuses_a_scan_of_another_version(tmp_path, scan):
    data = tmp_path / "data.csv"
    data.write_text(data.read_text().replace("clay", "loam", 1))
    with pytest.raises(InputError, match="another version of the data"):
        distnoise.apply(scan, tmp_path / "clean.csv")
    assert not (tmp_path / "clean.csv").exists()


def test_refuses_a_scan_that_lost_its_verdicts(tmp_path, scan):
    next((scan / "verdicts.parquet").iterdir()).unlink()
    with pytest.raises(InputError, match="incomplete"):
        distnoise.apply(scan, tmp_path / "clean.csv")


def test_finds_the_input_after_a_move(tmp_path):
    (tmp_path / "project" / "raw").mkdir(parents=True)
    noisy_table()[0].to_csv(tmp_path / "project" / "raw" / "data.csv", index=False)
    distnoise.scan(tmp_path / "project" / "raw" / "data.csv", "label", out=tmp_path / "project" / "scans" / "a")
    moved = shutil.move(tmp_path / "project", tmp_path / "archive")
    first = distnoise.apply(moved / "scans" / "a", tmp_path / "one.csv")

    shutil.move(moved / "raw" / "data.csv", tmp_path / "renamed.csv")
    with pytest.raises(InputError, match="--data"):
        distnoise.apply(moved / "scans" / "a", tmp_path / "two.csv")
    distnoise.apply(moved / "scans" / "a", tmp_path / "two.csv", data=tmp_path / "renamed.csv")
    assert first["relabelled"] > 20
    assert (tmp_path / "one.csv").read_bytes() == (tmp_path / "two.csv").read_bytes()


@pytest.mark.parametrize("names", [["a.csv"], ["a.csv", "b.csv"]])
def test_works_on_remote_storage(tmp_path, names):
    files, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for seed, name in enumerate(names):
        files.pipe_file(f"{root}/data/{name}", noisy_table(seed=seed)[0].to_csv(index=False).encode())
    distnoise.scan(f"{root}/data", "label", method="partitioning", out=f"{root}/scan")
    for _ in range(2):
        done = distnoise.apply(f"{root}/scan", f"{root}/clean")
    lines = sum(files.cat_file(path).count(b"\n") - 1 for path in files.find(f"{root}/clean"))
    assert lines == 600 * len(names) - done["removed"] < 580 * len(names)
    assert files.cat_file(done["log"]).count(b"\n") == 1 + done["removed"]


def test_each_site_cleans_its_own_file(tmp_path):
    for seed, site in enumerate(["north", "south"]):
        noisy_table(seed=seed)[0].to_csv(tmp_path / f"{site}.csv", index=False)
    data = {site: tmp_path / f"{site}.csv" for site in ("north", "south")}
    result = distnoise.scan(data, "label", out=tmp_path / "scan")
    with pytest.raises(InputError, match="at each site"):
        distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")
    with pytest.raises(InputError, match=result.summary["job"]):
        distnoise.apply(tmp_path / "scan" / "south", tmp_path / "clean.csv")
    distnoise.apply(tmp_path / "scan" / "south" / result.summary["job"], tmp_path / "clean.csv")
    wanted = expected(noisy_table(seed=1)[0], result.verdicts.loc["south"])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "clean.csv"), wanted)


@pytest.mark.parametrize(
    "convert",
    [
        lambda labels: labels.astype("category"),
        lambda labels: labels.str.len().map({3: 7, 5: 8}).astype("Int8"),
        lambda labels: labels.astype(object).map(lambda name: (name, 1)),
    ],
)
def test_a_frame_comes_back_on_its_index_and_in_its_types(convert):
    frame, _ = noisy_table()
    frame = frame.assign(label=convert(frame["label"])).set_axis(np.arange(600)[::-1] // 2)
    original = frame.copy()
    result = distnoise.scan(frame, "label")
    cleaned = distnoise.apply(result)
    pd.testing.assert_frame_equal(cleaned, expected(frame, result.verdicts))
    pd.testing.assert_frame_equal(frame, original)
    assert not cleaned.equals(frame)


def test_a_frames_sheet_and_folder_belong_to_that_frame(tmp_path):
    frame, _ = noisy_table()
    result = distnoise.scan(frame, "label", method="partitioning", out=tmp_path / "scan")
    row = read_review(tmp_path / "scan" / "review.xlsx")["row"].iloc[0]
    sheet = decide(tmp_path / "scan" / "review.xlsx", {row: "keep"})
    cleaned = distnoise.apply(tmp_path / "scan", data=frame.copy())
    assert row in cleaned.index
    assert len(cleaned) == 600 - result.summary["flagged"] + 1
    assert cleaned.attrs["distnoise"]["measured"]["reviewed_flags"] == 1

    with pytest.raises(InputError, match="another version"):
        distnoise.scan(frame.assign(shade=0.5), "label", decisions=sheet)
    frame["label"] = frame["label"].to_numpy()[::-1]
    with pytest.raises(InputError, match="another version"):
        distnoise.apply(result)


def test_a_dask_frame_stays_lazy_and_may_gain_classes_in_a_partition():
    frame = noisy_table()[0].sort_values("label", ignore_index=True)
    result = distnoise.scan(dd.from_pandas(frame, npartitions=4), "label")
    cleaned = distnoise.apply(result)
    assert isinstance(cleaned, dd.DataFrame)
    wanted = expected(frame, result.verdicts.compute())["label"].tolist()
    assert cleaned.compute()["label"].tolist() == wanted != frame["label"].tolist()


def test_a_dict_of_frames_gives_a_dict_of_frames():
    data = {site: noisy_table(seed=seed)[0] for seed, site in enumerate(["north", "south"])}
    result = distnoise.scan(data, "label")
    for site, cleaned in distnoise.apply(result).items():
        pd.testing.assert_frame_equal(cleaned, expected(data[site], result.verdicts.loc[site]))
        assert not cleaned.equals(data[site])
