"""What is asked and what is answered. Each answer holds its question's number, so none can be cached."""

from functools import cache

MODEL = "gpt-4o-mini"
KEY = "sk-benchmark-0123456789abcdefghijklmnopqrstuvwxyz"
SYSTEM = "You are a precise billing assistant."
CROWD = 1000
PIECE = 4  # characters in an event of a stream, about a token

_SENTENCE = "The invoice was paid in full on the day it fell due. "
_EVENTS = {"text": 50, "held": 50, "long": 500}
_LINES = {"invoice": 3, "2kb": 27, "20kb": 282}


def question(kind, number, paced=False):
    return f"Request {kind}/{number}/{'paced' if paced else 'burst'}. Acme sent INV-042 for 1250.50 EUR."


def messages(prompt):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]


def answer(kind, number):
    """Text, or an invoice as plain data."""
    if kind in _EVENTS:
        return f"{number}: {_SENTENCE * 40}"[: _EVENTS[kind] * PIECE - 1] + "."
    return {"number": f"INV-{number}", "vendor": "Acme", "total": 1250.5, "paid": True, "lines": _lines(kind)}


@cache
def _lines(kind):
    return [
        {"description": f"Steel bracket, size {n}", "quantity": n % 9 + 1, "price": n % 50 + 0.25}
        for n in range(_LINES[kind])
    ]
