"""The subcommands and their options."""

import argparse
import shlex
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from tramai.cli.report import Exit
from tramai.flow.events import RECORDINGS
from tramai.flow.stores.base import STATUSES
from tramai.storage.postgres import is_postgres_url

_RUNS, _CALLS = "tramai-runs.db", "tramai-calls.db"

_EPILOG = """\
examples:
  tramai run review:flow '{"topic": "tides"}' --run-id r1
  tramai answer r1 '{"ok": true}' --flow review:flow
  tramai run triage.json --file ticket.txt --text --stages shop:STAGES
  tramai replay r1 > r1.html
  tramai call desk:Desk.classify text="My card is lost"
  tramai eval desk:Desk.classify tickets.csv --expected intent --baseline main.json
  tramai tune desk:Desk.classify tickets.csv --expected intent --to tuned/classify

Results go to stdout, as JSON but for replay, graph, eval and tune. All else goes to stderr.

exit codes:
  0 completed, or done   1 failed, or worse than the baseline   2 usage or configuration   3 paused
  4 cancelled   5 busy elsewhere   6 a store or file failed
  7 eval or tune could not get answers   130 interrupted
"""

_FLOW = "MODULE:NAME of a Flow, importable from this folder, or a JSON or YAML file"
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "flow": {"metavar": "FLOW", "help": _FLOW},
    "flows": {"metavar": "FLOW", "nargs": "+", "help": _FLOW},
    "run_id": {"metavar": "RUN_ID", "help": "as `tramai list` shows it"},
    "value": {
        "metavar": "VALUE",
        "nargs": "?",
        "help": "JSON, or plain text where the flow takes a str; - reads standard input",
    },
    "--file": {"metavar": "PATH", "help": "read VALUE from a UTF-8 file"},
    "--text": {"action": "store_true", "help": "take VALUE as plain text, whatever the flow takes"},
    "--run-id": {"metavar": "ID", "help": "name the run; a known id gives its result, or goes on"},
    "--session-id": {"metavar": "ID", "help": "the session that the run reads and saves"},
    "--recording": {
        "choices": RECORDINGS,
        "default": "events",
        "help": "replay adds what models saw and said, forensic adds tracebacks (default: events)",
    },
    "--request": {"metavar": "ID", "help": "the request to answer, if several are open"},
    "--force": {"action": "store_true", "help": "run again a stage whose outcome is unknown"},
    "--migrate": {"action": "store_true", "help": "go on under a changed flow, where what is recorded fits"},
    "--output": {
        "metavar": "STEP=VALUE",
        "action": "append",
        "help": "give a failed stage's result in its place: JSON, or plain text where it gives a str",
    },
    "--options": {"metavar": "MODULE:NAME", "help": "a function of a run's summary that gives call options"},
    "--status": {"choices": STATUSES, "help": "only the runs with this status"},
    "--before": {"metavar": "RUN_ID", "help": "the last run of a page, for the next page"},
    "--after": {"metavar": "N", "type": int, "default": 0, "help": "skip the first N events"},
    "--older-than": {"metavar": "SECONDS", "type": float, "required": True, "help": "since a run ended"},
    "--flow": {"metavar": "FLOW", "help": "the run's MODULE:NAME; not needed if it began from JSON"},
    "--stages": {"metavar": "MODULE:NAME", "help": "a dictionary of the functions that a JSON flow names"},
    "--model": {"help": "such as openai:MODEL or ollama:MODEL (default: the local model)"},
    "--engine": {"metavar": "MODULE:NAME", "help": "your own TramaiEngine, in place of --model"},
    "--config": {"metavar": "FILE", "help": "the engine's settings in TOML, in place of --engine"},
    "--sessions": {
        "metavar": "STORE",
        "help": "a SQLite file, or a PostgreSQL or Redis URL (default: with the runs)",
    },
    "--reason": {"metavar": "TEXT", "default": "", "help": "kept in the run's journal"},
    "--limit": {"metavar": "N", "type": int, "default": 100, "help": "how many (default: 100)"},
    "--runs": {
        "metavar": "STORE",
        "default": _RUNS,
        "help": f"a SQLite file or a PostgreSQL URL (default: {_RUNS})",
    },
    "--namespace": {"metavar": "NAME", "help": "keeps one tenant's runs and calls from another's"},
    "method": {"metavar": "MODULE:Service.method", "help": "the module is importable from this folder"},
    "pairs": {"metavar": "NAME=VALUE", "nargs": "*", "help": "plain text for a str, and else JSON"},
    "--preview": {"action": "store_true", "help": "show the first request, and send nothing"},
    "cases": {"metavar": "CASES", "help": "a CSV, TSV, JSON Lines or JSON file"},
    "--expected": {
        "metavar": "COLUMN",
        "action": "append",
        "help": "the answer's column (default: expected), or several that are its fields",
    },
    "--column": {"metavar": "PARAMETER=COLUMN", "action": "append", "help": "where an argument is"},
    "--model...": {"metavar": "MODEL", "dest": "models", "action": "append", "help": "repeat it to compare"},
    "--repeats": {"metavar": "N", "type": int, "default": 1, "help": "calls for each case (default: 1)"},
    "--to": {"metavar": "FOLDER", "required": True, "help": "where to write the tuning"},
    "--accuracy": {"metavar": "SHARE", "type": float, "help": "of learned answers (default: 0.95)"},
    "--confidence": {"metavar": "SHARE", "type": float, "help": "in that accuracy (default: 0.9)"},
    "--embedding": {"metavar": "MODEL", "help": "the embedding model (default: local)"},
    "--model-cases": {
        "metavar": "N",
        "type": int,
        "help": "to try examples on; 0 asks no model (default: 300)",
    },
    "--unsure": {"choices": ("model", "raise"), "help": "for calls that are not learned (default: model)"},
    "--share-cases": {"action": "store_true", "help": "show the cases as examples to every namespace"},
    "--seed": {"metavar": "N", "type": int, "help": "fixes the folds (default: 0)"},
    "--by-model": {"action": "store_true", "help": "a model made the labels"},
    "--save": {"metavar": "FILE", "help": "write the evaluation as JSON, to be a baseline"},
    "--baseline": {"metavar": "FILE", "help": "exit with 1 if the result is worse than this saved one"},
    "--html": {"metavar": "FILE", "nargs": "?", "const": "-", "help": "write a page to FILE, or to stdout"},
    "call_id": {"metavar": "CALL_ID", "nargs": "?", "help": "show this call in full"},
    "--log": {"metavar": "PATH", "default": _CALLS, "help": f"the call log's file (default: {_CALLS})"},
    "--label": {"metavar": "VALUE", "help": "record the call's right answer: JSON, or else plain text"},
    "--method": {"metavar": "Service.method", "dest": "of", "help": "only this method's calls"},
    "--failed": {"action": "store_true", "help": "only the calls that failed"},
    "--since": {"metavar": "TIME", "help": "such as 2024-01-31 (in UTC) or 2024-01-31T09:30"},
    "--spend": {
        "metavar": "KEYS",
        "nargs": "?",
        "const": "namespace,method,route,day",
        "help": "give totals by some of namespace,method,route,day (default: all four)",
    },
}

_PLACE = "--runs --namespace"
_SETUP = f"--stages --model --engine --config --sessions {_PLACE}"
_COMMANDS = {
    "run": ("Run a flow on an input", f"flow value --file --text --run-id --session-id --recording {_SETUP}"),
    "answer": (
        "Answer a paused run, and go on",
        f"run_id value --file --text --request --migrate --flow {_SETUP}",
    ),
    "resume": (
        "Go on with an interrupted or failed run",
        f"run_id --force --migrate --output --flow {_SETUP}",
    ),
    "work": ("Take up due, answered, submitted and interrupted runs", f"flows --migrate --options {_SETUP}"),
    "check": ("Say which open runs could go on under a flow", "flow --stages --runs"),
    "list": ("List runs, the newest first", f"--limit --status --before {_PLACE}"),
    "watch": ("Print a run's events as they come, a line each", f"run_id --after {_PLACE}"),
    "prune": ("Delete old completed and cancelled runs", f"--older-than {_PLACE}"),
    "show": ("Show a run's state, input and steps", f"run_id {_PLACE}"),
    "cancel": ("Stop a run for good, wherever it is running", f"run_id --reason {_PLACE}"),
    "delete": ("Delete a run, with all that it recorded", f"run_id {_PLACE}"),
    "replay": ("Print a run's replay, as one HTML page", f"run_id {_PLACE}"),
    "graph": ("Check a flow, and print its graph as Mermaid", "flow --stages"),
    "schema": ("Print the JSON Schema of flow definitions, for editors", ""),
    "call": ("Call a service's method once", "method pairs --preview --model --engine --config --namespace"),
    "eval": (
        "Measure a method on labelled cases",
        "method cases --expected --column --model... --repeats --save --baseline --html "
        "--engine --config --namespace",
    ),
    "tune": (
        "Tune a method on labelled cases, and print the summary",
        "method cases --to --expected --column --by-model --accuracy --confidence --embedding --model-cases "
        "--unsure --share-cases --seed --html --model --engine --config --namespace",
    ),
    "log": (
        "List, show, label or total the calls in a call log",
        "call_id --label --method --failed --since --limit --spend --html --log --engine --namespace",
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.USAGE, f"tramai: {message}. See `{self.prog} --help`.\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="tramai",
        description="Run flows and look after their runs; call and measure methods.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tramai {version('tramai')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (summary, arguments) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        command.set_defaults(command=name)
        for argument in arguments.split():
            command.add_argument(argument.removesuffix("..."), **_ARGUMENTS[argument])
    if argv and argv[0] in _COMMANDS:
        # Only the intermixed way finds a VALUE that follows an option, but it loses a leading "--".
        command, words = commands.choices[argv[0]], argv[1:]
        first, rest = command.parse_known_args(words)
        return command.parse_intermixed_args(words) if rest else first
    return parser.parse_args(argv)


def next_command(given: argparse.Namespace, command: str, values: list[str], flags: list[str]) -> str:
    """A command line that goes on with the same flow, engine and stores."""
    options = [*flags]
    for option in ("--flow", *_SETUP.split()):
        value = getattr(given, option[2:])
        if value is not None and value != _ARGUMENTS[option].get("default"):
            if option in ("--runs", "--sessions") and "://" in value:  # a URL may hold a password
                value = "POSTGRES_URL" if is_postgres_url(value) else "REDIS_URL"
            options.append(f"{option}={value}")
    words = [*options, "--", *values] if values[0].startswith("-") else [*values, *options]
    return shlex.join(["tramai", command, *words])
