"""A site's scan of its own rows, when no site can contribute to a pool."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from distnoise.engine.data.store import Store
from distnoise.engine.job import Channel, Job
from distnoise.engine.messages import Agreed
from distnoise.engine.runners.base import EmbeddedRunner
from distnoise.engine.settings import Settings
from distnoise.errors import InputError
from distnoise.methods.columns.agree import Agreement
from distnoise.methods.columns.classes import merge_spellings
from distnoise.methods.columns.requests import MAX_CLASSES
from distnoise.methods.run import Outcome, Plan, run_agreed, run_job
from distnoise.table import values
from distnoise.table.features.encoding import Encoding, Target


def run_alone(runner: EmbeddedRunner, store: Store, settings: Settings, plan: Plan) -> tuple[Outcome, str]:
    """Rows that cannot be scanned, such as those of one class, are kept as "cannot judge". The text says why."""
    classes = {label: _some_classes(store, label) for label in settings.labels}
    known = values.ClassFinder(name for own in classes.values() for name in own)
    plan = replace(plan, certain=[name for name in plan.certain if known.find(name)])
    try:
        return run_job(runner, plan), ""
    except InputError as error:
        cause = str(error)
    channel = Channel(runner, plan.seed, warnings=[f"This site's rows cannot be scanned alone. {cause}"])
    encoding = Encoding([], [Target(*own) for own in classes.items()])
    channel.publish(Agreed(encoding))
    job = Job(**vars(channel), encoding=encoding, rows=store.rows, sampled=False, class_counts=np.ones(1, int))
    jobs = [replace(job, target=target) for target in range(len(settings.labels))]
    return run_agreed(channel, Agreement(jobs, {}), plan), cause


def _some_classes(store: Store, label: str) -> list[str]:
    first: pa.Table = next(batch for piece in store.pieces for batch in store.read(piece, [label]) if batch.num_rows)
    names = values.texts(values.plain(first[label])).drop_null().unique().to_pylist()[:MAX_CLASSES]
    return [spellings[0] for spellings, _ in merge_spellings(dict.fromkeys(names, 1), of_classes=True)] or ["0"]
