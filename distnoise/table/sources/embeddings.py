"""`--embed`: a vector for each free text, from a sentence model that ONNX Runtime runs beside the rows."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from distnoise.errors import InputError, extra
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.threads import in_threads, usable_cores

EMBEDDED = " (embedding)"
"""Ends the name of the column that holds a text column's vectors."""
NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
"""In order of preference: 8 bits rank labels as well as 32, in about half the time."""
MOST_TOKENS = 128
"""Sentence models are trained on about this many, and longer texts would take most of the time."""
SAVED_EVERY = 64


@dataclass(frozen=True)
class Embedder:
    """Holds only names, so that each process that reads rows loads the model for itself."""

    model: str
    columns: Sequence[str]

    @property
    def fields(self) -> list[pa.Field]:
        vector = pa.list_(pa.float32(), _load(self.model).width)
        return [pa.field(name + EMBEDDED, vector) for name in self.columns]

    def beside(
        self, read: Callable[[list[str] | None], Iterator[pa.Table]], columns: list[str] | None
    ) -> Iterator[pa.Table]:
        """The batches that `read` gives for some columns or all, with the vectors among `columns` added."""
        wanted = {name + EMBEDDED: name for name in self.columns if columns is None or name + EMBEDDED in columns}
        for batch in read(columns and list(dict.fromkeys(wanted.get(name, name) for name in columns))):
            for name, text in wanted.items():
                batch = batch.append_column(name, self.vectors(values.plain(batch[text])))
            yield batch if columns is None else batch.select(columns)

    def vectors(self, cells: pa.Array, on_share: Callable[[float], None] = lambda share: None) -> pa.Array:
        """`on_share` is told how much of the work is done."""
        model, coded = _load(self.model), values.texts(cells).fill_null("").dictionary_encode()
        texts = coded.dictionary.to_pylist()
        keys = [hashlib.sha256(text.encode()).digest() for text in texts]
        with closing(_open_cache(model.digest)) as known:
            found = [known.execute("SELECT vector FROM vectors WHERE text = ?", [key]).fetchone() for key in keys]
            new = [number for number, own in enumerate(found) if own is None]
            for start in range(0, len(new), SAVED_EVERY):
                on_share(start / len(new))
                some = new[start : start + SAVED_EVERY]
                vectors = in_threads(model.embed, [texts[number] for number in some], usable_cores())
                for number, vector in zip(some, vectors, strict=True):
                    found[number] = (vector.tobytes(),)
                with known:
                    known.executemany("REPLACE INTO vectors VALUES (?, ?)", [(keys[n], *found[n]) for n in some])
        distinct = np.frombuffer(b"".join(own for (own,) in found), np.float16).astype(np.float32)
        return pa.FixedSizeListArray.from_arrays(distinct, model.width).take(coded.indices)


class _Model:
    def __init__(self, tokenizer: Path, network: Path, pooling: Path | None) -> None:
        with extra("embed", "--embed runs an ONNX model"):
            import onnxruntime
            from tokenizers import Tokenizer, Truncation

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        words = Tokenizer.from_file(tokenizer)
        words.truncation, words.padding = Truncation(MOST_TOKENS), None
        self._tokenizer = words.compile()
        self._first_token = pooling is not None and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        content = hashlib.sha256(network.read_bytes() + tokenizer.read_bytes() + bytes([bool(self._first_token)]))
        self.digest, self.width = content.hexdigest()[:16], len(self.embed(""))

    def embed(self, text: str) -> Array:
        """One text at a time: an 8-bit network scales by the whole batch, so a text's vector would depend on it."""
        tokens = self._tokenizer.encode(text)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        inputs = {own.name: np.array([given[own.name]], np.int64) for own in self._session.get_inputs()}
        by_token = np.atleast_2d(self._session.run(None, inputs)[0][0])
        vector = by_token[0] if self._first_token else by_token.mean(axis=0)
        unit: Array = (vector / max(np.linalg.norm(vector), 1e-9)).astype(np.float16)
        return unit


@cache
def _load(model: str) -> _Model:
    try:
        tokenizer = _model_file(model, "tokenizer.json")
        network = tokenizer and next(filter(None, (_model_file(model, name) for name in NETWORKS)), None)
        if tokenizer is None or network is None:
            raise InputError(
                f"--embed needs a model with tokenizer.json and onnx/model.onnx, and found none at {model!r}."
            )
        return _Model(tokenizer, network, _model_file(model, "1_Pooling/config.json"))
    except InputError:
        raise
    except Exception as error:  # The three libraries have no common error.
        raise InputError(f"The model {model!r} cannot be loaded: {str(error).strip().splitlines()[0]}") from None


def _model_file(model: str, name: str) -> Path | None:
    if Path(model).is_dir():
        return path if (path := Path(model, name)).is_file() else None
    with extra("embed", "--embed fetches a model from Hugging Face"):
        from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except errors.EntryNotFoundError:
        return None


def _open_cache(digest: str) -> sqlite3.Connection:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "distnoise")
    # A vector says much about its text, so other users may not read it.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    known = sqlite3.connect(folder / f"embeddings-{digest}.sqlite", timeout=600)
    known.execute("PRAGMA synchronous = OFF")
    known.execute("CREATE TABLE IF NOT EXISTS vectors (text BLOB PRIMARY KEY, vector BLOB)")
    return known
