"""Words for error messages."""


def with_article(kind: type) -> str:
    """Such as "a str" or "an int". A leading u is most often said as in "user"."""
    return f"{'an' if kind.__name__[0].lower() in 'aeio' else 'a'} {kind.__name__}"
