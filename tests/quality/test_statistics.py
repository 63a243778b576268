"""The intervals keep their word, in 2,000 seeded simulations each."""

import numpy as np
import pytest

from tramai.quality.statistics import paired_difference, share

RUNS = 2000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def verdicts(random, cases, wins, losses):
    counts = random.multinomial(cases, [wins, losses, 1 - wins - losses], RUNS)
    known = {
        each: paired_difference(np.repeat([1, -1, 0], each).tolist()) for each in set(map(tuple, counts))
    }
    return [known[tuple(each)] for each in counts]


@pytest.mark.parametrize("cases", [20, 50, 300])
@pytest.mark.parametrize("truth", [0.002, 0.03, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_scores_interval_covers_the_truth(random, cases, truth, repeats):
    difficulty = random.beta(truth, 1 - truth, (RUNS, cases))  # so a case's repeats mostly agree
    totals = random.binomial(repeats, difficulty).sum(axis=1) / repeats
    found = [share(total, cases) for total in totals]
    assert sum(each.low <= truth <= each.high for each in found) >= 0.93 * RUNS


@pytest.mark.parametrize("cases", [20, 30, 100, 1000])
@pytest.mark.parametrize("differing", [0.02, 0.15, 0.5])
def test_equal_methods_are_rarely_called_better_or_worse(random, cases, differing):
    found = verdicts(random, cases, differing / 2, differing / 2)
    assert sum(each.low > 0 or each.high < 0 for each in found) <= 0.06 * RUNS


@pytest.mark.parametrize("cases", [20, 50, 300])
@pytest.mark.parametrize(("wins", "losses"), [(0, 0.01), (0, 0.1), (0.05, 0.3), (0.02, 0.9), (0, 0.99)])
def test_a_differences_interval_covers_the_truth(random, cases, wins, losses):
    found = verdicts(random, cases, wins, losses)
    assert sum(each.low <= wins - losses <= each.high for each in found) >= 0.93 * RUNS


def test_a_loss_of_five_points_is_found_on_a_thousand_cases(random):
    assert sum(each.high < 0 for each in verdicts(random, 1000, 0.05, 0.10)) >= 0.95 * RUNS


def test_the_interval_is_clopper_and_pearsons():
    assert (share(0, 20).low, share(20, 20).high) == (0, 1)
    assert (share(15, 20).low, share(15, 20).high) == pytest.approx((0.5090, 0.9134), abs=1e-4)
