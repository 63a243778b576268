"""Words for error messages."""


def with_article(kind: type) -> str:
    """Such as "a str" or "an int". A leading u is most often said as in "user"."""
    return f"{'an' if kind.__name__[0].lower() in 'aeio' else 'a'} {kind.__name__}"


def described(value: object) -> str:
    """What kind of thing a wrong value is. Its own text may be a user's data, or a URL with a password."""
    return f"the class {value.__name__}" if isinstance(value, type) else with_article(type(value))
