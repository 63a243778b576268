"""Values cross between stages as JSON, so that a resumed run sees what the first did."""

from tramai.flow.values.codec import Codec, as_json, copied, exact_json
from tramai.flow.values.marks import Json, restored, stored

__all__ = ["Codec", "Json", "as_json", "copied", "exact_json", "restored", "stored"]
