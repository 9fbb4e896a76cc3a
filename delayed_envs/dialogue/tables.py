"""Reads a user's own pairs from TSV, CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

Pair = tuple[str, str]
Row = tuple[int, list[str]]
"""A line's number, and its cells."""

SOURCE_NAMES = (
    *("source", "src", "prompt", "question", "input", "context", "query", "message"),
    *("utterance", "instruction", "user", "human", "q", "0"),  # pandas numbers unnamed columns
)
REPLY_NAMES = (
    *("reply", "target", "tgt", "response", "answer", "output", "reference", "completion"),
    *("assistant", "bot", "a", "1"),
)
SEPARATORS = {".tsv": "\t,;|", ".tab": "\t,;|", ".txt": "\t,;|", ".csv": ",;\t|"}
JSON_LINES = (".jsonl", ".ndjson", ".json")
HEAD_ROWS = 50  # among which a header is sought, below any title


def read_pairs(path: Path) -> list[Pair]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8. Save the file as that.") from error
    suffix = path.suffix.lower()
    if suffix not in JSON_LINES:
        return _table_pairs(text, SEPARATORS[suffix])
    lines = enumerate(text.split("\n"), 1)
    return [_json_pair(number, line) for number, line in lines if line.strip()]


def _json_pair(number: int, line: str) -> Pair:
    try:
        record = json.loads(line, parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise ValueError(f"line {number} is not JSON ({cause}). Write one pair a line.") from error
    if isinstance(record, dict) and (columns := _named_columns(number, record)):
        return _pair(number, list(record.values()), columns)
    if isinstance(record, list) and all(isinstance(each, dict | list) for each in record):
        raise ValueError(f"line {number} is an array of records. Save JSON Lines: one pair a line.")
    if isinstance(record, list) and len(record) == 2:
        return _pair(number, record, (0, 1))
    raise ValueError(
        f'line {number} must be {{"source": ..., "reply": ...}}, or a list of the two.'
    )


def _table_pairs(text: str, separators: str) -> list[Pair]:
    heads = {separator: _head(text, separator) for separator in separators}
    for separator, head in heads.items():
        for index, (start, names) in enumerate(head):
            if columns := _named_columns(start, names):
                if index and all(len(cells) == 2 for _, cells in head[: index + 1]):
                    raise ValueError(
                        f"line {start} looks like a header, and what is above it like pairs. "
                        "Delete that, or name the columns source and reply on the first line."
                    )
                rows = (row for row in _all_rows(text, separator) if row[0] > start)
                # A header comes again where files were joined.
                return [_cells(*row, columns, len(names)) for row in rows if row[1] != names]
    separator = max(heads, key=lambda each: _fit(heads[each]))
    return [_cells(*row, (0, 1), 2) for row in _all_rows(text, separator)]


def _fit(head: list[Row]) -> tuple[int, int]:
    """How many rows a separator splits at all, and how many in two."""
    return sum(len(cells) > 1 for _, cells in head), sum(len(cells) == 2 for _, cells in head)


def _named_columns(number: int, names: Iterable[str]) -> tuple[int, int] | None:
    plain = [name.strip("#: ").lower() for name in names]
    columns = [_matches(plain, known) for known in (SOURCE_NAMES, REPLY_NAMES)]
    if not all(columns) or columns[0] == columns[1]:
        return None
    for found, own in zip(columns, ("source", "reply"), strict=True):
        if len(found) > 1:
            rivals = " and ".join(plain[index] for index in found)
            raise ValueError(f"line {number} has both {rivals}. Name just one of them {own}.")
    return columns[0][0], columns[1][0]


def _matches(names: list[str], known: tuple[str, ...]) -> list[int]:
    """The columns with our own name, or else a known one, or else one such as input_text."""
    ranks = [
        0 if name == known[0] else 1 if name in known else 2 if name.split("_")[0] in known else 3
        for name in names
    ]
    return [index for index, rank in enumerate(ranks) if rank == min(2, *ranks)]


def _cells(number: int, cells: list[str], columns: tuple[int, int], width: int) -> Pair:
    if len(cells) > width or len(cells) < 2 == width:
        raise ValueError(
            f"line {number} has {len(cells)} column{'s' * (len(cells) > 1)}, not {width}. Quote "
            "any text that holds the separator, and name the columns source and reply in a header."
        )
    return _pair(number, cells + [""] * (width - len(cells)), columns)


def _pair(number: int, values: list[Any], columns: tuple[int, int]) -> Pair:
    for name, column in zip(("source", "reply"), columns, strict=True):
        if not isinstance(values[column], str):
            raise ValueError(f"line {number} has a {name} that is not text.")
        if re.search("[\ud800-\udfff]", values[column]):
            raise ValueError(f"line {number} has half of a character, such as a cut emoji.")
        if not values[column].strip():
            raise ValueError(f"line {number} has an empty {name}.")
    return values[columns[0]], values[columns[1]]


def _head(text: str, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(ValueError):  # a fault is told of once the separator is known
        rows.extend(islice(_rows(text[: 2**16], separator, strict=False), HEAD_ROWS))
    return rows


def _all_rows(text: str, separator: str) -> list[Row]:
    if separator != "\t":
        return list(_rows(text, separator, strict=True))
    # Spreadsheets quote a TSV's cells and scripts do not, so there a quote may be part of speech.
    with suppress(ValueError):
        rows = list(_rows(text, separator, strict=True))
        if not any("\t" in cell for _, cells in rows for cell in cells):
            return rows
    return list(_rows(text, separator, quoting=csv.QUOTE_NONE))


def _rows(text: str, separator: str, **dialect: Any) -> Iterator[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    number = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number} has a stray or unclosed quote: {error}.") from error
