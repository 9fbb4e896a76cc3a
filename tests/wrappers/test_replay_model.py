"""Any order of calls leaves the replay equal to a plain list of steps."""

import io

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from delayed_wrappers import NStepBuffer, Prioritized, RewardBackprop

FIELDS = {"obs": {}, "rew": {}, "done": {}}


class ReplayAndList(RuleBasedStateMachine):
    @initialize(size=st.integers(2, 9), n=st.integers(1, 5))
    def start(self, size, n):
        self.size, self.n, self.steps, self.clock, self.drawn = size, n, [], 0, None
        self.buffer = self.new_buffer()

    def new_buffer(self):
        methods = [Prioritized(), RewardBackprop()]
        return NStepBuffer(self.size, FIELDS, self.n, 0.5, next_of="obs", methods=methods, seed=0)

    @rule(reward=st.integers(-4, 4), ending=st.sampled_from([None, None, "done", "cut"]))
    def add(self, reward, ending):
        now, self.clock = self.clock, self.clock + 1
        flags = {"done": ending == "done", "truncated": ending == "cut"}
        self.buffer.add(obs=now, rew=reward, next_obs=now + 1, **flags)
        self.steps = [*self.steps, (now, reward, ending)][-self.size :]

    @rule(reward=st.sampled_from([np.nan, np.inf, [1, 2], "much"]))
    def refuse(self, reward):
        with pytest.raises(ValueError, match="rew"):
            self.buffer.add(obs=0, rew=reward, next_obs=1, done=False)

    @precondition(lambda self: self.steps)
    @rule(count=st.integers(1, 6))
    def sample(self, count):
        batch = self.buffer.sample(count)
        assert set(self.rows(batch)) <= set(self.expected())
        assert ((batch["weights"] > 0) & (batch["weights"] <= 1 + 1e-6)).all()
        self.drawn = batch["indexes"]

    @precondition(lambda self: self.drawn is not None)
    @rule(error=st.floats(0, 1e30))
    def report(self, error):  # perhaps of steps that are gone
        self.buffer.update_priorities(self.drawn, np.full(len(self.drawn), error))

    @rule()
    def clear(self):
        self.buffer.clear()
        self.steps = []

    @rule()
    def save_and_load(self):
        self.buffer.save(file := io.BytesIO())
        self.buffer, self.drawn = self.new_buffer(), None
        self.buffer.load(io.BytesIO(file.getvalue()))
        if self.steps:  # no window crosses a restart
            now, reward, ending = self.steps[-1]
            self.steps[-1] = now, reward, ending or "cut"

    @invariant()
    def holds_the_same_windows(self):
        assert self.rows(self.buffer.get_all_transitions()) == self.expected()

    def expected(self):
        rows = []
        for first, (now, *_) in enumerate(self.steps):
            window = self.steps[first : first + self.n]
            count = next((k for k, step in enumerate(window, 1) if step[2]), len(window))
            total = sum(0.5**k * step[1] for k, step in enumerate(window[:count]))
            rows.append((now, total, now + count, window[count - 1][2] == "done", 0.5**count))
        return rows

    @staticmethod
    def rows(batch):
        names = "obs", "rew", "next_obs", "done", "discounts"
        return list(zip(*(batch[name].ravel().tolist() for name in names), strict=True))


TestReplayAndList = ReplayAndList.TestCase
