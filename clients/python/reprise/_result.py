"""Moves tables between Arrow, pandas and Polars without changing a value.

Those libraries are imported only when they are used, so that a producer need not load them.
"""

from __future__ import annotations

import html
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_SHOWN_ROWS = 20
_SHOWN_LETTERS = 80
# Polars has no decimals of more digits.
_MOST_DIGITS = 38


class Result:
    """The rows of a query. Iterating gives tuples."""

    def __init__(self, table: pyarrow.Table) -> None:
        self._table = table

    @property
    def columns(self) -> list[str]:
        return list(self._table.column_names)

    def to_arrow(self) -> pyarrow.Table:
        return self._table

    def to_pandas(self) -> pandas.DataFrame:
        """Decimals stay Arrow's, and whole numbers stay whole where some are NULL."""
        import pandas
        import pyarrow

        def dtype(own: pyarrow.DataType) -> object:
            if pyarrow.types.is_integer(own):
                return pandas.api.types.pandas_dtype(str(own).title().replace("Uint", "UInt"))
            if pyarrow.types.is_boolean(own):
                return pandas.BooleanDtype()
            is_kept = pyarrow.types.is_decimal(own) or pyarrow.types.is_nested(own)
            return pandas.ArrowDtype(own) if is_kept else None

        return self._table.to_pandas(types_mapper=dtype, date_as_object=False, split_blocks=True)

    def to_polars(self) -> polars.DataFrame:
        """A decimal that needs more than 38 digits becomes text, and an interval a struct."""
        import polars

        return polars.DataFrame({name: _for_polars(self._table[name]) for name in self.columns})

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self._table.to_batches():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def _shown(self) -> tuple[list[list[str]], str]:
        """Gives the header with the first rows, and a line that counts them all."""
        rows = [self.columns, *Result(self._table.slice(0, _SHOWN_ROWS))]
        count = f"{len(self):,} row{'' if len(self) == 1 else 's'}"
        rest = f", of which the first {_SHOWN_ROWS} are shown" if len(self) > _SHOWN_ROWS else ""
        return [[_text(value) for value in row] for row in rows], count + rest

    def __repr__(self) -> str:
        rows, count = self._shown()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), count]
        )

    def _repr_html_(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

        (header, *rows), count = self._shown()
        body = "".join(line("td", row) for row in rows)
        # These classes keep a notebook from reading $ as the start of a formula.
        start = '<table class="tex2jax_ignore mathjax_ignore">'
        return (
            f"{start}<thead>{line('th', header)}</thead><tbody>{body}</tbody></table><p>{count}</p>"
        )


def _text(value: object) -> str:
    text = "NULL" if value is None else str(value)
    return text if len(text) <= _SHOWN_LETTERS else text[: _SHOWN_LETTERS - 1] + "…"


def _for_polars(column: pyarrow.ChunkedArray) -> pyarrow.ChunkedArray:
    import pyarrow

    if pyarrow.types.is_interval(column.type):
        parts = pyarrow.struct(
            [(name, pyarrow.int64()) for name in ["months", "days", "nanoseconds"]]
        )
        return pyarrow.chunked_array([[it and tuple(it) for it in column.to_pylist()]], parts)
    if not pyarrow.types.is_decimal256(column.type):
        return column
    for places in range(min(column.type.scale, _MOST_DIGITS) + 1):
        # A cast fails rather than lose a digit.
        with suppress(pyarrow.ArrowInvalid):
            fitting = column.cast(pyarrow.decimal256(_MOST_DIGITS, places))
            return fitting.cast(pyarrow.decimal128(_MOST_DIGITS, places))
    return column.cast(pyarrow.string())


def to_arrow_table(frame: object) -> pyarrow.Table:
    """The index of a pandas DataFrame becomes a column only if it has a name."""
    import pyarrow

    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        return pyarrow.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    return pyarrow.table(frame)
