"""Both type checkers must reject each marked line, and no other."""

from program import Billing

from tramai import TramaiEngine, call_options

billing = TramaiEngine().create(Billing)
billing.extract(42)  # wrong
number: int = billing.extract("text").number  # wrong
call_options(timeout="soon")  # wrong
