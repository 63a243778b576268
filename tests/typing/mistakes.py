"""Both type checkers must reject each marked line, and no other."""

from flows import check, flow
from program import Billing

from tramai import TramaiEngine, call_options
from tramai.flow import END

billing = TramaiEngine().create(Billing)
billing.extract(42)  # wrong
number: int = billing.extract("text").number  # wrong
call_options(timeout="soon")  # wrong
flow.route(check, when=lambda invoice: invoice.totl, to=END)  # wrong
