"""Tables with typed columns: Parquet files, and pandas, Arrow or Polars tables in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jst.data import limits
from jst.data.batch import Batch
from jst.data.formats.reading import checked_size
from jst.data.nested import to_array
from jst.data.tables.table import Table, objects
from jst.tensors import Array, TensorSpec


def read_parquet(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch | Table]:
    """Read the table in a Parquet file."""
    from pyarrow import parquet

    checked_size(path, limits.MAX_ARRAY_BYTES)
    with path.open("rb") as stream:
        file = parquet.ParquetFile(stream, page_checksum_verification=True)
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        unpacked = max(8 * values, sum(group.total_byte_size for group in groups))
        limits.check_unpacked(path, unpacked, limits.MAX_ARRAY_BYTES)
        yield of_arrow(str(path), file.read(use_threads=False), specs)


def of_arrow(place: str, source: object, specs: Sequence[TensorSpec]) -> Batch | Table:
    """The table in anything that speaks Arrow. A column of lists may hold a whole input."""
    import pyarrow

    table = pyarrow.table(source)
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    table = table.select([i for i, name in enumerate(table.column_names) if name not in index])
    nested = [field.name for field in table.schema if pyarrow.types.is_nested(field.type)]
    names = [spec.name for spec in specs]
    if len(specs) == len(nested) == table.num_columns == 1:
        names = nested
    if set(names) <= set(table.column_names) and set(names) & set(nested):
        arrays = [
            to_array([np.ravel(np.array(c, object)) for c in table[name].to_pylist()], spec, place)
            for name, spec in zip(names, specs, strict=True)
        ]
        return Batch(place, arrays, flat=True)
    return Table(place, table.column_names, [_arrow_column(column) for column in table.columns])


def _arrow_column(column: Any) -> Array:
    from pyarrow import types

    is_number = types.is_integer(column.type) or types.is_floating(column.type)
    if is_number and not column.null_count:
        return np.asarray(column.to_numpy())
    return objects(column.to_pylist())


def of_pandas(place: str, frame: Any) -> Table:
    """The table in a DataFrame, or the one row in a Series. An index of words labels the rows."""
    frame = frame.to_frame().T if frame.ndim == 1 else frame
    header = [str(name) for name in frame.columns]
    columns = [_pandas_column(column) for _, column in frame.items()]
    if frame.index.dtype.kind == "O":
        header, columns = ["", *header], [objects(list(frame.index)), *columns]
    return Table(place, header, columns)


def _pandas_column(column: Any) -> Array:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return np.asarray(column)
    cells = objects(column.tolist())
    cells[np.asarray(column.isna())] = None
    return cells
