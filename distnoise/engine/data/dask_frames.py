"""A Dask frame as stores, and its verdicts as a Dask frame. The frame's partitions are taken as they are."""

import operator
import pickle
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import make_meta
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, Task, TaskRef

from distnoise.engine.data.store import Store
from distnoise.engine.judging.delivery import Destination
from distnoise.engine.messages import Fact
from distnoise.engine.runners.host import Host
from distnoise.engine.settings import Settings
from distnoise.errors import InputError
from distnoise.table.labels.cells import Census
from distnoise.table.sources import frames
from distnoise.table.sources.dask_partitions import FramePiece, PartitionInfo, Recipe, common_schema, partition_info

if TYPE_CHECKING:
    from distnoise.engine.runners.workers import Workers

LEARNING_PARTITIONS = 64
ROWS_TO_COVER_A_CLASS = 50
ADDED_FOR_A_CLASS = 4
"""Where a class is spread thin, more partitions would add much work and few of its rows."""
MOST_COVERED_CLASSES = 10_000


class DaskInput:
    def __init__(self, frame: Any, settings: Settings, workers: "Workers | None", map_partitions: Any) -> None:
        self._settings = settings
        # Optimising may merge partitions, so it is done once, before they are counted.
        self._frame = frame.optimize()
        self.partitions = self._find_partitions(workers)
        """For each partition its recipe or, if it lies on the cluster, its future."""
        look = partial(partition_info, [str(name) for name in frame.columns], settings.labels, settings.only_shown)
        self._infos = list(map_partitions(look, self.partitions))
        self.stores = self._stores()

    def _find_partitions(self, workers: "Workers | None") -> list[Any]:
        """A frame whose partitions depend on each other is persisted first."""
        graph = dict(self._frame.__dask_graph__())
        owners = {node.client for node in graph.values() if hasattr(node, "client")}
        if not owners and (recipes := _recipes(graph, self._frame.__dask_keys__())) is not None:
            return recipes
        if owners - {workers and workers.client}:
            raise InputError("The Dask frame is persisted on a cluster. Pass that cluster's client as `client`.")
        if workers is None or workers.started_by_scan:
            self._frame = self._frame.persist(scheduler="threads", optimize_graph=False)
            return self._find_partitions(None)
        persisted = workers.client.persist(self._frame, optimize_graph=False)
        if workers.outlive_scan:
            self._frame = persisted
        graph = persisted.__dask_graph__()
        return [_behind_aliases(graph, key) for key in persisted.__dask_keys__()]

    def _stores(self) -> list[Store]:
        infos, labels = self._infos, self._settings.labels
        schema = common_schema([own.schema for own in infos])
        learners = choose_learners(infos)
        learnt_from = max(1, sum(infos[number].rows for number in learners))
        recipes = [own if isinstance(own, Recipe) else None for own in self.partitions]
        starts = np.cumsum([0, *(own.rows for own in infos)]).tolist()
        return [
            Store(
                [FramePiece("", start, own.rows, schema, labels, own.checksum, recipe, self._settings.only_shown)],
                schema,
                number,
                start,
                weight=min(1.0, own.rows / learnt_from),
                learns=number in learners,
                mixed=False,
            )
            for number, (own, start, recipe) in enumerate(zip(infos, starts, recipes, strict=False))
            if own.rows or number in learners
        ]

    def census(self) -> Census:
        return sum((own.census for own in self._infos), Census())

    def distinct_labels(self) -> pa.Array:
        label = self._settings.labels[0]
        spelt = {text for own in self._infos for column, text in own.labels if column == label}
        return pa.array(list(spelt), pa.string()).cast(self.stores[0].schema.field(label).type)

    def verdicts(self, stores: Sequence[Store], settings: Settings, facts: Sequence[Fact], schema: pa.Schema) -> Any:
        """A lazy frame that judges each partition again, so that no verdict has to be kept anywhere."""
        host = Host(settings, 1)
        host.facts[:] = facts
        judge = _Judge(host, schema, None if settings.label_form else self._label_type(schema))
        name = f"distnoise-verdicts-{uuid.uuid4().hex}"
        graph = dict(self._frame.__dask_graph__())
        graph[name] = Task(name, pickle.loads, cloudpickle.dumps(judge))
        by_number = {store.number: replace(store.holding(None), learns=False) for store in stores}
        keys = [(name, number) for number in range(len(self.partitions))]
        for key, rows in zip(keys, self._frame.__dask_keys__(), strict=True):
            store = pickle.dumps(by_number.get(key[1]))
            graph[key] = Task(key, operator.call, TaskRef(name), store, TaskRef(rows))
        meta = judge.on_index(schema.empty_table(), make_meta(self._frame).index)
        return dd.from_graph(graph, meta, self._frame.divisions, keys, "distnoise-verdicts")

    def _label_type(self, schema: pa.Schema) -> Any:
        """The pandas type that the frame declares for its labels, if every partition can have it."""
        meta, labels = make_meta(self._frame).rename(columns=str), self._settings.labels
        declared = meta[labels[0]].dtype
        if isinstance(declared, pd.CategoricalDtype):
            classes = self.distinct_labels().to_pylist()
            return declared if len(labels) == 1 and set(classes) <= set(declared.categories) else None
        fits = frames.to_arrow(meta[labels[:1]]).schema.types[0] == schema.field("given_label").type
        return declared if fits and not isinstance(declared, np.dtype) else None


@dataclass(frozen=True)
class _Judge:
    host: Host
    schema: pa.Schema
    label_type: Any

    def __call__(self, packed_store: bytes, rows: pd.DataFrame) -> pd.DataFrame:
        store = pickle.loads(packed_store)
        if store is None:
            return self.on_index(self.schema.empty_table(), rows.index)
        (verdicts,) = self.host.deliver(Destination(keep=True), [(store.holding(rows), 0)]).tables.values()
        return self.on_index(verdicts, rows.index)

    def on_index(self, verdicts: pa.Table, index: pd.Index) -> pd.DataFrame:
        frame = verdicts.to_pandas().set_axis(index.repeat(len(self.host.settings.labels)))
        if self.label_type is None:
            return frame
        labels = ("given_label", "predicted_label")
        exact = {name: verdicts[name].to_pandas(integer_object_nulls=True) for name in labels}
        return frame.assign(**{name: cells.astype(self.label_type).array for name, cells in exact.items()})


def _recipes(graph: dict[Any, Any], keys: list[Any]) -> list[Recipe] | None:
    """None if partitions share a task, as after a shuffle."""
    recipes, taken = [], set[Any]()
    for key in keys:
        own, _ = cull(graph, [key])
        if not all(isinstance(own[name], DataNode | pd.DataFrame) for name in own.keys() & taken):
            return None
        taken.update(own)
        recipes.append(Recipe(own, key))
    return recipes


def _behind_aliases(graph: Any, key: Any) -> Any:
    while isinstance(graph[key], Alias):
        key = graph[key].target
    return graph[key]


def choose_learners(infos: Sequence[PartitionInfo]) -> set[int]:
    """Evenly spaced partitions, and then those that it takes to have enough rows of every class."""
    filled = [number for number, own in enumerate(infos) if own.rows] or [0]
    spaced = np.linspace(0, len(filled) - 1, min(len(filled), LEARNING_PARTITIONS)).round().astype(int)
    chosen = {filled[place] for place in spaced}
    covered, holders = Counter[tuple[str, str]](), dict[tuple[str, str], list[tuple[int, int]]]()
    for number, own in enumerate(infos):
        covered.update(own.labels if number in chosen else {})
        for label, rows in own.labels.items():
            holders.setdefault(label, []).append((-rows, number))
        if len(holders) > MOST_COVERED_CLASSES:
            return chosen
    for label, held in sorted(holders.items()):
        for _, number in sorted(held)[:ADDED_FOR_A_CLASS]:
            enough = ROWS_TO_COVER_A_CLASS if len(chosen) < 2 * LEARNING_PARTITIONS else 1
            if number not in chosen and covered[label] < enough:
                chosen.add(number)
                covered.update(infos[number].labels)
    return chosen
