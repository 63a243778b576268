"""Keeps credentials out of the text of errors, which a server or a library may have echoed them in."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

MASK = "[redacted]"

# An SDK may fetch a token for one request and never let us see it, so these are known by their form.
_SIGN_IN_TOKEN = re.compile(r"\beyJ[\w.-]{32,}")
# A shorter secret, such as "1", is masked only where it stands alone, or the text would be unreadable.
_DISTINCT_LENGTH = 6


def masked(text: str, secrets: Iterable[str]) -> str:
    """`text` without `secrets`, written as they are, as in JSON or as in a URL, in any case."""
    for secret in sorted(set(secrets) - {""}, key=len, reverse=True):  # one may be part of another
        in_json = json.dumps(secret)[1:-1]
        in_url = secret.encode(errors="surrogatepass")
        forms = (secret, in_json, in_json.replace("/", r"\/"), quote(in_url), quote(in_url, safe=""))
        pattern = "|".join(map(re.escape, forms))
        if len(secret) < _DISTINCT_LENGTH:
            pattern = rf"(?<![\w.])(?:{pattern})(?!\w)"
        text = re.sub(pattern, MASK, text, flags=re.IGNORECASE if len(secret) >= _DISTINCT_LENGTH else 0)
    return _SIGN_IN_TOKEN.sub(MASK, text)
