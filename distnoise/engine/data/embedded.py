"""Give an input's stores a column of vectors for each column of free text."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa

from distnoise.engine.data.inputs import Input
from distnoise.engine.data.store import Store
from distnoise.engine.job import Progress
from distnoise.errors import InputError
from distnoise.table import values
from distnoise.table.features.texts import prose_columns
from distnoise.table.sources.embeddings import Embedder

ROWS_LOOKED_AT = 2000


def with_embeddings(
    opened: Input, model: str, map_stores: Callable[..., list[list[str]]], progress: Progress | None
) -> Input:
    """With `progress` the texts are embedded now, in this process. Without, wherever their rows are read."""
    features = [name for name in opened.schema.names if opened.settings.is_feature(name)]
    votes = Counter(name for names in map_stores(partial(_prose_in, features), pa.table({})) for name in names)
    if not (columns := [name for name in features if 2 * votes[name] > max(votes.values(), default=0)]):
        raise InputError("--embed needs a column of free text, and the table has none.")
    embedder = Embedder(model, columns)
    schema = pa.schema([*opened.schema, *embedder.fields])
    if progress is not None:
        _embed_ahead(opened.stores, embedder, progress)
    return replace(opened, stores=[replace(store, schema=schema, embedder=embedder) for store in opened.stores])


def _embed_ahead(stores: list[Store], embedder: Embedder, progress: Progress) -> None:
    """Fill the cache in a stage of its own, since it takes longer than all the others."""
    total, done = sum(store.rows for store in stores) * len(embedder.columns), 0

    def report(done: int, rows: int, share: float) -> None:
        progress("embed", (done + share * rows) / total)

    for piece in (piece for store in stores for piece in store.pieces):
        for cells in (cells for batch in piece.batches(embedder.columns) for cells in batch.columns):
            embedder.vectors(values.plain(cells), partial(report, done, len(cells)))
            done += len(cells)


def _prose_in(features: list[str], store: Store, _: pa.Table) -> list[str]:
    texts = [name for name in features if values.kind_of(store.schema.field(name).type) == "text"]
    first = next((batch for piece in store.pieces if texts for batch in store.read(piece, texts) if len(batch)), None)
    return [] if first is None else prose_columns(first.slice(0, ROWS_LOOKED_AT))
