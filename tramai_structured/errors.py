"""The one error of this package, worded so that it can go back to the model as a correction."""

MAX_MESSAGE = 2000


class ParseError(ValueError):
    """A reply holds no single, whole, valid answer. `str(error)` says what to correct."""

    def __init__(self, message: str) -> None:
        super().__init__(message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 3] + "...")
