"""The rows of a CSV, TSV, JSON Lines or JSON file, each with its line."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r"sep=(.)\n")
_TITLE_LINES = 20  # how far down the header is looked for
_SPACE = re.compile(r"\s*")
_DECIMAL_COMMA = re.compile(r"(?:^|[;\t])-?[\d.]+,\d+(?:[;\t]|$)", re.MULTILINE)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_LONGEST_CELL = 2**31 - 1


class Row(dict[str, Any]):
    """Values by column. As a case's arguments, it lets a later check say where the case came from.

    `is_text` is true for a table, whose numbers, dates and lists are all written as text.
    """

    __slots__ = ("is_text", "line")

    def __init__(self, values: Any = (), line: int = 0, is_text: bool = False) -> None:
        super().__init__(values)
        self.line, self.is_text = line, is_text


class MaybeGrouped(str):
    """A cell such as 1.250, in a table whose other numbers have a decimal comma."""


def folded(name: str) -> str:
    """A column's name, as it is matched."""
    return name.strip().lower()


def json_rows(text: str, problems: list[str]) -> Iterator[Row]:
    """The objects of a JSON list, or of JSON Lines."""
    decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode
    position, line, counted = _skip(text, 0), 1, 0
    if in_list := text.startswith("[", position):
        position = _skip(text, position + 1)
    while position < len(text) and not (in_list and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = "It is nested too deeply" if isinstance(error, RecursionError) else error
            problems.append(f"line {line}: It is not valid JSON. {cause}.")
            return
        if isinstance(value, dict):
            yield Row(value, line)
        else:
            problems.append(
                f'line {line}: A case is an object, such as {{"text": "...", "expected": "..."}}.'
            )
        position = _skip(text, position)
        if text.startswith(",", position):
            position = _skip(text, position + 1)
    if in_list and text[position:].strip() != "]":
        problems.append("The file must end with the ] of its one list. Was it cut off?")


def _skip(text: str, position: int) -> int:
    spaces = _SPACE.match(text, position)
    return spaces.end() if spaces else position


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made and made[key] != value:
            raise ValueError(f"It gives {key!r} twice")
        made[key] = value
    return made


def table_rows(text: str, wanted: Sequence[str], problems: list[str]) -> Iterator[Row]:
    """The rows below the header, which is the first line with the `wanted` columns."""
    hint = _EXCEL_HINT.match(text)
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _header(lines, hint[1] if hint else _DELIMITERS, wanted)
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        problems.append(f"line {start + 1}: The header has {twice[0]!r} twice. Rename one.")
        return
    # The limit is the whole process's, and can only be raised: its default refuses a document in a cell.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), _LONGEST_CELL)))
    is_spaced = lines[start].count(f"{delimiter} ") >= len(header) - 1
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    has_commas = delimiter != "," and _DECIMAL_COMMA.search(text)
    while True:
        line = start + reader.line_num + 2
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            problems.append(
                f'line {line}: A quotation mark is out of place ({error}). In a cell, write it as "".'
            )
            return
        if not any(cell.strip() for cell in cells) or list(map(folded, cells)) == header:
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            problems.append(
                f"line {line}: It has {len(cells)} cells, and the header has {len(header)}. "
                f"Put quotation marks around a cell that holds {delimiter!r}."
            )
            continue
        cells += [""] * (len(header) - len(cells))  # some programs leave out the last cells if they are empty
        if has_commas:
            cells = [MaybeGrouped(cell) if GROUPED.fullmatch(cell) else cell for cell in cells]
        named = zip(header, cells, strict=False)
        yield Row(((name, cell if cell.strip() else None) for name, cell in named if name), line, True)


def _header(lines: Sequence[str], delimiters: str, wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """Its index, delimiter and names. If no line has the wanted columns, the widest one is taken for it."""
    candidates = [
        (index, delimiter, [folded(name) for name in cells])
        for index, line in enumerate(lines[:_TITLE_LINES])
        for delimiter in delimiters
        for cells in csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    ]
    has_all: Callable[[list[str]], bool] = {folded(name) for name in wanted}.issubset
    fitting = [each for each in candidates if has_all(each[2]) and sum(map(bool, each[2])) > 1]
    if fitting:
        return fitting[0]
    filled = [each for each in candidates if any(each[2])] or candidates
    return max((each for each in filled if each[0] == filled[0][0]), key=lambda each: len(each[2]))
