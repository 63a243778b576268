"""`load_cases`: cases from a file."""

import codecs
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tramai.core.cases import Case
from tramai.core.checks import mistakes, suggest
from tramai.core.errors import ConfigurationError
from tramai.quality.cases.tables import Row, folded, json_rows, table_rows
from tramai.quality.paths import given_path

_JSON = (".json", ".jsonl", ".ndjson")
_MOST_LISTED = 50


def load_cases(
    path: str | os.PathLike[str],
    expected: str | Sequence[str] = "expected",
    columns: Mapping[str, str] | None = None,
    by_model: bool = False,
) -> list[Case]:
    """Read cases from a CSV, TSV, JSON Lines or JSON file.

        cases = load_cases("tickets.csv", expected="intent", columns={"text": "Body"})

    Names match apart from case and outer spaces. A table's cells stay text, or `None` if they are empty,
    until `evaluate` or `tune` reads them as the method's types. Those ignore columns that are no parameter.

    Args:
        path: The file, in UTF-8, or in UTF-16 with a byte order mark.
        expected: The column with the right answer, or a list of columns that are fields of it.
        columns: For a parameter whose column has another name, that name.
        by_model: Whether a model made the labels.

    Returns:
        The cases, in the file's order.

    Raises:
        ConfigurationError: The file cannot be read, lacks a column, or has bad rows, which are listed.
    """
    answers = [expected] if isinstance(expected, str) else expected
    if not (isinstance(answers, list | tuple) and answers and all(isinstance(each, str) for each in answers)):
        raise ConfigurationError(f"expected must be a column's name or a list of them, not {expected!r}.")
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(isinstance(each, str) for each in columns.values()):
        raise ConfigurationError(f'columns must be like {{"parameter": "Column"}}, not {columns!r}.')
    text, problems, wanted = _text(given_path("path", path)), list[str](), [*answers, *columns.values()]
    is_json = Path(path).suffix.lower() in _JSON or text.lstrip().startswith(('{"', "[{"))
    rows = list(json_rows(text, problems) if is_json else table_rows(text, wanted, problems))
    known = {folded(name) for row in rows for name in row}
    if rows and (absent := [name for name in wanted if folded(name) not in known]):
        raise ConfigurationError(
            f"{path} has no column {absent[0]!r}. {suggest(folded(absent[0]), known)} "
            "Name the answer's column with expected=, and an argument's with columns=."
        )
    cases = []
    for row in rows:
        try:
            cases.append(_case(row, expected, columns, by_model))
        except ValueError as error:
            problems.append(f"line {row.line}: {error}")
    if problems:
        raise bad_rows(os.fspath(path), problems)
    if not cases:
        raise ConfigurationError(f"{path} has no cases. Write one in each row, below a header.")
    return cases


def bad_rows(subject: str, problems: Sequence[str]) -> ConfigurationError:
    error = mistakes(subject, problems)
    if len(problems) <= _MOST_LISTED:
        return error
    listed = str(error).split("\n  - ")[: _MOST_LISTED + 1]
    return ConfigurationError("\n  - ".join([*listed, f"and {len(problems) - _MOST_LISTED} more"]))


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # Excel's "Unicode text"
        text = path.read_text("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"Cannot read the cases in {path}: {error.strerror}.") from error
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigurationError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".')
    if not text.strip():
        raise ConfigurationError(f"{path} is empty, so it has no cases.")
    return text


def _case(row: Row, expected: str | Sequence[str], columns: Mapping[str, str], by_model: bool) -> Case:
    values = {folded(name): value for name, value in row.items()}
    if len(values) < len(row):
        raise ValueError("Two of its keys differ only in case or spaces. Rename one.")
    answers = [expected] if isinstance(expected, str) else expected
    answer = {name: values[folded(name)] for name in answers if folded(name) in values}
    if not answer:
        raise ValueError(f"It has no {' or '.join(map(repr, answers))}.")
    if row.is_text:
        answer = {name: cell.strip() if type(cell) is str else cell for name, cell in answer.items()}
    taken = {folded(name) for name in (*answers, *columns, *columns.values())}
    arguments = Row((pair for pair in row.items() if folded(pair[0]) not in taken), row.line, row.is_text)
    arguments.update({name: values[folded(each)] for name, each in columns.items() if folded(each) in values})
    return Case(arguments, answer[expected] if isinstance(expected, str) else answer, by_model)
