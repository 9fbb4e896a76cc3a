"""Every method of ours keeps the contract, and each check catches the mistake that it is for."""

from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium import spaces

from delayed_plugins import METHODS, CreditMethod
from delayed_plugins.stacks import is_replay_method
from delayed_wrappers import check_method

QUICK = {
    "stas": {"warmup_episodes": 64},
    "stas-published": {"warmup_episodes": 64, "round_episodes": 128, "passes": 1},
}


@pytest.mark.parametrize("name", [name for name in METHODS.names() if not is_replay_method(name)])
def test_ours_keep_the_contract(name):
    assert check_method(name, **QUICK.get(name, {})) is None


def method(credit, **members):
    namespace = {"credit": lambda self, episodes: credit(self, episodes), **members}
    return dataclass(eq=False)(type("Mine", (CreditMethod,), namespace))


def count(self, episodes):
    self.count = getattr(self, "count", 0) + 1


def draw(self, episodes):
    self.count = np.random.default_rng().normal()


def erase(self, episodes):
    episodes.actions[:] = 0
    return episodes.rewards


def plus_count(self, episodes):
    return episodes.rewards + getattr(self, "count", 0)


MISTAKES = {
    "shapes.*shape": method(lambda _, e: e.pad(e.rewards)),
    "shapes.*NaN": method(lambda _, e: e.rewards * np.nan),
    "shapes.*infinite": method(lambda _, e: e.rewards / e.per_step(e.returns)),
    "shapes.*explain": method(plus_count, explain=lambda *_: {"x": np.zeros(3)}),
    "purity.*second call": method(lambda s, e: count(s, e) or plus_count(s, e)),
    "purity.*actions": method(erase),
    "padding": method(lambda _, e: e.per_step(e.returns / e.lengths.max())),
    "causality.*later steps": method(lambda _, e: e.per_step(e.returns), causal=True),
    "causality.*continue_credit": method(
        lambda _, e: e.rewards + e.time,
        causal=True,
        continue_credit=lambda self, pieces, carries: (self.credit(pieces), carries),
    ),
    "return preservation": method(lambda _, e: 2 * e.rewards, keeps_return=True),
    "seeding": method(plus_count, fit=draw),
    "save and load.*other credit": method(plus_count, fit=count),
    "save and load.*pickle": method(plus_count, state=lambda _: {"x": np.array([{}])}),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cause):
    with pytest.raises(AssertionError, match=f"Mine fails the check of {cause}"):
        check_method(MISTAKES[cause])


def test_a_method_for_some_spaces_is_tried_on_those():
    narrow = method(lambda _, e: e.rewards + e.observations[:, 0])
    with pytest.raises(AssertionError, match="Dict"):
        check_method(narrow)
    check_method(narrow, observation_space=spaces.Box(0, 1, (2,)))
    with pytest.raises(ValueError, match="per is a replay method"):
        check_method("per")
