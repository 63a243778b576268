"""Read invoices from text files, and print one JSON object a line."""

import argparse
import re
import sys
from pathlib import Path
from typing import Annotated, Protocol

from pydantic import BaseModel, BeforeValidator, Field

from tramai import TramaiEngine, TramaiError, ai_service, operation


def to_number(printed: object) -> str:
    """Both 1,250.50 and 1.250,50: a mark is decimal only before the last one or two digits."""
    digits = re.sub(r"[^\d.,-]", "", str(printed)).strip(".,")
    return re.sub(r"[.,](?!\d\d?$)", "", digits).replace(",", ".")


# A small model copies an amount more reliably than it converts one, so it is asked for the printed text.
Amount = Annotated[float, BeforeValidator(to_number, json_schema_input_type=str)]


class Invoice(BaseModel):
    number: str = Field(description="The invoice number")
    vendor: str = Field(description="The company that issued the invoice")
    total: Amount = Field(description="The final amount due")
    currency: str = Field(description="ISO code, such as USD, EUR or GBP", pattern="^[A-Z]{3}$")


# No deadline, since the first call waits for the model's download.
@ai_service(system="You extract data from invoices.", temperature=0, max_tokens=200, deadline=None)
class Billing(Protocol):
    @operation(
        "{{ text }}\n\n"
        "Extract the invoice number, the vendor that issued it, the final total and the currency code."
    )
    def extract(self, text: str) -> Invoice: ...


def main() -> int:
    samples = sorted(Path(__file__).with_name("invoices").glob("*.txt"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=samples, help="UTF-8 text (default: samples)")
    parser.add_argument("--model", default="local", help="such as ollama:llama3.2 or local:model.gguf")
    arguments = parser.parse_args()

    failed = False
    with TramaiEngine(model=arguments.model) as engine:
        billing = engine.create(Billing)
        for path in arguments.files:
            try:
                text = path.read_text(encoding="utf-8-sig").strip()
                if not text or "\0" in text:
                    raise ValueError("the file is empty, or is not text")
                print(f"Reading {path}", file=sys.stderr)
                print(billing.extract(text).model_dump_json(), flush=True)
            except (OSError, ValueError, TramaiError) as error:
                print(f"error: {path}: {error}", file=sys.stderr)
                failed = True
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TramaiError as error:
        sys.exit(f"error: {error}")
