"""Large tables with known wrong labels, written a chunk at a time."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CHUNK_ROWS = 100_000
NOISE = 0.15


def chunks(rows, columns=30, classes=5, blobs=3, spread=0.9, seed=0):
    """(features, given labels, wrong) for Gaussian blobs, a few to a class, with uniform label noise."""
    centres = np.random.default_rng(seed).normal(0, spread, (classes * blobs, columns)).astype(np.float32)
    for start in range(0, rows, CHUNK_ROWS):
        random, size = np.random.default_rng([seed, start]), min(CHUNK_ROWS, rows - start)
        blob = random.integers(len(centres), size=size)
        features = centres[blob] + random.standard_normal((size, columns), np.float32)
        wrong = random.random(size) < NOISE
        yield features, (blob + wrong * random.integers(1, classes, size)) % classes, wrong


def in_memory(rows, **shape):
    return tuple(map(np.concatenate, zip(*chunks(rows, **shape), strict=True)))


def write_parquet(folder, rows, files=1, **shape):
    """Files of equal length with the columns x0, x1, ... and `label`. Returns which labels are wrong."""
    Path(folder).mkdir(parents=True)
    per_file, written, wrongs, writer = -(-rows // files), 0, [], None
    for features, given, wrong in chunks(rows, **shape):
        wrongs.append(wrong)
        table = pa.table({f"x{i}": column for i, column in enumerate(features.T)} | {"label": given})
        while table.num_rows:
            number, filled = divmod(written, per_file)
            if filled == 0:
                path = Path(folder, f"part-{number:05d}.parquet")
                writer = pq.ParquetWriter(path, table.schema, use_dictionary=["label"])
            part, table = table[: per_file - filled], table[per_file - filled :]
            writer.write_table(part)
            written += part.num_rows
            if written % per_file == 0 or written == rows:
                writer.close()
    return np.concatenate(wrongs)
