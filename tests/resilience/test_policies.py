import pytest

from tramai import CircuitBreaker, ConfigurationError, ProviderError, RetryPolicy
from tramai.resilience.breaker import Circuit
from tramai.resilience.hold import Hold
from tramai.resilience.retry import delay


def test_the_wait_doubles_up_to_the_cap_and_then_gets_jitter():
    policy = RetryPolicy(initial_delay=1, max_retry_after=5, jitter_ratio=0.2)
    assert [delay(policy, n, None, 0) for n in (0, 1, 2, 3, 5000)] == [1, 2, 4, 5, 5]
    assert [delay(policy, 0, hint, 1) for hint in (0, 2.5, 99)] == [0, 3, 6]


@pytest.mark.parametrize(
    ("status", "retryable"),
    [
        (408, True),
        (409, True),
        (425, True),
        (429, True),
        (500, True),
        (529, True),
        (400, False),
        (None, False),
    ],
)
def test_a_status_says_whether_to_retry(status, retryable):
    assert ProviderError("Failed.", status=status).retryable is retryable


def test_a_circuit_opens_on_failures_in_a_row_and_lends_one_probe():
    circuit = Circuit(CircuitBreaker(failure_threshold=2, open_duration=10))
    circuit.failed(0, probe=False)
    circuit.succeeded()
    assert [circuit.failed(0, probe=False) for _ in range(3)] == [False, True, False]
    assert [circuit.take_probe(now) for now in (9, 10, 10)] == [False, True, False]
    assert circuit.is_open(99)
    assert circuit.failed(10, probe=True)
    circuit.free_probe()
    assert (circuit.is_open(19), circuit.is_open(20)) == (True, False)


def test_only_a_request_sent_after_the_wait_lifts_a_hold():
    hold = Hold()
    hold.extend(now=100, hint=600, cap=30)
    hold.lift(sent_at=99)
    assert (hold.until, hold.capped_until) == (700, 130)
    hold.lift(sent_at=130)
    assert hold.until == 0


@pytest.mark.parametrize(
    "build",
    [
        lambda: RetryPolicy(initial_delay=-1),
        lambda: RetryPolicy(jitter_ratio=float("nan")),
        lambda: RetryPolicy(fallback_on=ProviderError),
        lambda: CircuitBreaker(failure_threshold=0),
    ],
)
def test_a_policy_refuses_values_that_cannot_work(build):
    with pytest.raises(ConfigurationError, match="must be"):
        build()
