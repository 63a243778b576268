"""Measures tuning on Banking77 and on SNIPS weather questions. It needs the extras `tuning` and `local`."""

import argparse
from functools import cached_property
from pathlib import Path

from benchmarks.tuning import learned, with_model
from benchmarks.tuning.tasks import Banking, Kept, text, weather

ROWS = {
    "coverage": learned.coverage,
    "promise": learned.promise,
    "off-topic": learned.off_topic,
    "drift": learned.drift,
    "speed": learned.speed,
    "banking": with_model.banking,
    "slots": with_model.slots,
}


class Data:
    def __init__(self, options):
        self._options = options
        self.bank = Banking(options.cases)
        self.weather = [text(case) for split in ("train", "test") for case in weather(options.cases, split)]

    @cached_property
    def kept(self):
        return Kept([*map(text, self.bank.train + self.bank.test), *self.weather], self._options.vectors)


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark tuning", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    beside = Path(__file__).parents[3] / "shared" / "cases"
    parser.add_argument("--cases", type=Path, default=beside, help="the folder with banking77/ and snips/")
    parser.add_argument("--draws", type=int, default=100, help="for each size of the row promise")
    sizes = [300, 1000, 3000]
    parser.add_argument("--sizes", type=int, nargs="+", default=sizes, help="of promise; 300 is the bool")
    parser.add_argument("--runs", type=int, default=40, help="of the row drift")
    parser.add_argument("--model-cases", type=int, default=300, help="for the trial, in banking and slots")
    parser.add_argument("--skip-trial", action="store_true", help="in slots, where it can take an hour")
    parser.add_argument("--items", type=int, default=100, help="for slots, and the untuned model in banking")
    parser.add_argument("--vectors", type=Path, help="an .npy file that keeps the embeddings between runs")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    if not (options.cases / "banking77").is_dir():
        print(f"Skipped: {options.cases} has no data sets. Name their folder with --cases.")
        return
    data = Data(options)
    for name in options.rows or ROWS:
        for line in ROWS[name](data, options):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
