"""Measure how well a model reads the demo's invoices. The samples are model-labelled."""

import argparse
import sys
from pathlib import Path

from invoices import Billing, Invoice

from tramai import TramaiEngine, TramaiError
from tramai.quality import evaluate, load_cases

SAMPLES = Path(__file__).with_name("invoices") / "cases.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default=SAMPLES, help="with text, and a column for each field")
    parser.add_argument("--model", default="local", help="such as ollama:llama3.2 or local:model.gguf")
    parser.add_argument("--html", type=Path, default="evaluation.html", help="the page to write")
    arguments = parser.parse_args()

    cases = load_cases(
        arguments.cases, expected=list(Invoice.model_fields), by_model=arguments.cases is SAMPLES
    )
    with TramaiEngine(model=arguments.model) as engine:
        billing = engine.create(Billing)
        result = evaluate(billing.extract, cases)
        bare = evaluate(billing.extract, cases, prompt="{{ text }}")

    print(result)
    print(f"Without the prompt's instruction: {bare.compare(result)}")
    arguments.html.write_text(result.to_html(bare), encoding="utf-8")
    print(f"Open {arguments.html} to see both side by side.")


if __name__ == "__main__":
    try:
        main()
    except TramaiError as error:
        sys.exit(f"error: {error}")
