"""`--embed`, with a real model. It is fetched from Hugging Face once."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from huggingface_hub import errors, hf_hub_download

import distnoise
from distnoise import InputError
from distnoise.table.sources import embeddings
from distnoise.table.sources.embeddings import Embedder
from tests.scans import scanned
from tests.tables import noisy_table
from tests.tickets import tickets

MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    try:
        hf_hub_download(MODEL, "tokenizer.json")
    except errors.LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")
    return MODEL


def matrix(model, texts):
    return Embedder(model, []).vectors(pa.array(texts)).flatten().to_numpy().reshape(len(texts), -1)


def test_meaning_counts_and_a_folder_serves_as_well(model, tmp_path):
    texts = ["my parcel is late", "package delivery delayed", "a recipe for soup", None, "long " * 5000]
    vectors = matrix(model, texts)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2
    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        (tmp_path / name.rpartition("/")[2]).symlink_to(hf_hub_download(model, name))
    next((tmp_path / "cache").rglob("*.sqlite")).unlink()
    np.testing.assert_array_equal(matrix(str(tmp_path), texts[::-1])[::-1], vectors)


def test_a_scan_reports_progress_caches_and_leaves_the_table_alone(model, tmp_path, monkeypatch):
    (frame, truth), shares = tickets(300), []
    result = scanned(
        tmp_path, frame, embed=model, progress=lambda stage, done: stage == "embed" and shares.append(done)
    )
    assert len(shares) > 2
    assert shares == sorted(shares)
    assert result.verdicts["is_label_issue"].tolist() == (frame["label"] != truth).tolist()
    assert not result.verdicts["noise_score"].equals(distnoise.scan(frame, "label").verdicts["noise_score"])
    distnoise.apply(result, tmp_path / "clean.csv", accept="flagged")
    assert pd.read_csv(tmp_path / "clean.csv").to_dict("list") == frame.assign(label=truth).to_dict("list")

    monkeypatch.setattr(embeddings._Model, "embed", None)
    again = distnoise.scan(frame, "label", embed=model).verdicts
    assert again["noise_score"].tolist() == result.verdicts["noise_score"].tolist()


def test_workers_embed_their_own_rows(model):
    frame, truth = tickets(300)
    verdicts = distnoise.scan(dd.from_pandas(frame, npartitions=2), "label", embed=model, workers=1).verdicts
    assert verdicts["is_label_issue"].compute().tolist() == (frame["label"] != truth).tolist()


def test_what_cannot_be_embedded_is_named(tmp_path):
    with pytest.raises(InputError, match="needs a column of free text"):
        distnoise.scan(noisy_table()[0], "label", embed=MODEL)
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        distnoise.scan(tickets()[0], "label", embed=tmp_path)
    with pytest.raises(InputError, match="no --embed"):
        distnoise.scan({"north": tickets()[0]}, "label", embed=MODEL)
