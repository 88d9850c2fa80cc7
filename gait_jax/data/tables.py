"""Reads CSV tables, and checks which of their columns are used."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gait_jax.data import limits
from gait_jax.data.records import SkippedInput
from gait_jax.errors import UserError, add_error_context

Row = tuple[int, dict[str, str]]  # The row number, and the cells by column name.
SPLIT_BY_NAME = {
    "train": "train",
    "training": "train",
    "gallery": "gallery",
    "probe": "probe",
    "probes": "probe",
    "query": "probe",
    "queries": "probe",
}
SPLIT_NAMES = {*SPLIT_BY_NAME, "val", "validation", "test"}
_VIEW_SYNONYMS = r"vie\w*|cam(?:era)?s?(?:id)?|angles?|azimuth|yaw|direction|orientation"
_SYNONYMS = {
    "view": _VIEW_SYNONYMS,
    "camera": _VIEW_SYNONYMS,
    "split": r"splits?|subset|partition|fold|role|train|test|gallery|probe|query",
    "sequence": r"seq(?:uence)?s?(?:id)?|track(?:let)?s?(?:id)?|clip|video",
    "condition": r"cond(?:ition)?s?|covariate",
}


def _read_body(
    table: Path, header: list[str], rows: Iterator[list[str]], row_number: int
) -> list[Row]:
    for column in ("file", "person", *_SYNONYMS):
        if header.count(column) > 1:
            raise UserError(f"{table} has two columns named {column}. Remove one.")
    body = []
    try:
        for row in rows:
            row_number += 1
            if "".join(row[len(header) :]).strip():
                raise UserError(
                    f"{table}, row {row_number}: it has more cells than the header. Quote any "
                    "value that contains the delimiter."
                )
            if "".join(row).strip():
                body.append((row_number, dict(zip(header, map(str.strip, row), strict=False))))
    except csv.Error as error:
        raise UserError(f"{table}, row {row_number + 1}: invalid quoting ({error}).") from None
    return body


def read_rows(table: Path, label_column: str) -> list[Row]:
    """Returns the rows below the header, which may follow a title and use , ; or tabs."""
    with add_error_context(table, "cannot be read"):
        data = limits.read_bytes(table)
    try:
        text = data.decode("utf-8-sig")
        for delimiter in ",;\t":
            lines = io.StringIO(text, newline="")
            reader = partial(csv.reader, lines, delimiter=delimiter, skipinitialspace=True)
            for row_number, header in enumerate(reader(), 1):
                header = [cell.strip().lower() for cell in header]
                if {"file", label_column} <= set(header):
                    # Strict parsing keeps an unclosed quote from consuming the remaining rows.
                    return _read_body(table, header, reader(strict=True), row_number)
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{table} cannot be read ({error}). Save it as CSV UTF-8.") from None
    raise UserError(f"{table} requires a header row with the columns file and {label_column}.")


def check_columns(table: Path, rows: list[Row], view_column: str) -> list[SkippedInput]:
    """Returns the unused columns. Raises if one appears to be a missing protocol column."""
    values: dict[str, set[str]] = {}
    for _, row in rows:
        for column in filter(row.get, row):
            values.setdefault(column, set()).add(row[column].lower())
    optional = (view_column, "split", "sequence", "condition")
    unused = sorted(values.keys() - {"file", "person", *optional})
    for column in unused:
        if view_column == "camera" and values[column] <= {"front", "side", "back"}:
            continue  # The table can also be `data.viewpoints`.
        is_split = len(values[column] & SPLIT_NAMES) > 1
        for expected in (name for name in optional if name not in values):
            is_synonym = re.search(rf"(?<![a-z])(?:{_SYNONYMS[expected]})(?![a-z])", column)
            if expected == "split" if is_split else is_synonym:
                raise UserError(
                    f"{table} has a column {column}. Name it {expected}, or remove it: "
                    "ignoring it would change the protocol."
                )
    detail = f"the columns read are file, person, {', '.join(optional)}"
    return [
        SkippedInput("unused column", f"{table.name}: {column or '(unnamed)'}", detail)
        for column in unused
    ]
