"""Credit for recorded arrays, with no agent."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from delayed_wrappers import assign_credit, fit_method, recorded_episodes
from toys import Levers, random_episodes, run_python


def test_every_layout_gives_the_same_credit_in_its_own_shape():
    e = random_episodes(Levers(lengths=(4, 8)), 40, 0)
    flat = e.observations, e.actions, e.rewards
    seen, done, paid = (np.split(array, e.starts[1:]) for array in flat)

    def credit(*arrays, **layout):
        return assign_credit("rrd", *arrays, passes=0.2, **layout)

    expected = credit(*flat, dones=np.isin(np.arange(len(e.rewards)), e.ends))
    assert expected.shape == e.rewards.shape and not np.allclose(expected, e.rewards)
    floats = [each.astype(float).tolist() for each in done]
    for arrays in (seen, done, paid), ([{"x": x} for x in seen], floats, e.returns):
        assert np.array_equal(np.concatenate(credit(*arrays)), expected)
    padded = [np.where(e.pad(np.ones_like(a, bool)), e.pad(a), np.nan) for a in flat]
    assert np.array_equal(credit({"x": padded[0]}, *padded[1:], lengths=e.lengths), e.pad(expected))


def test_trt_finds_the_lever_in_a_few_hundred_episodes_and_nothing_in_noise():
    e = random_episodes(Levers(), 300, 0)
    seen, done = e.pad(e.observations), e.pad(e.actions)
    credit = assign_credit("trt", seen, done, e.returns)
    assert np.abs(credit[:, 2] - (done[:, 2] - 0.5)).mean() < 0.1
    noise = np.random.default_rng(0).normal(size=300)
    assert np.abs(assign_credit("trt", seen, done, noise)[:, :-1]).mean() < 0.02


def test_a_team_gets_credit_for_each_agent():
    actions = np.random.default_rng(0).integers(2, size=(64, 3, 2))
    credit = assign_credit(
        "stas", np.zeros((64, 3, 2, 1)), actions, actions[:, 0, 0], warmup_episodes=8
    )
    assert credit.shape == (64, 3, 2) and credit.std() > 0


STEPS = [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        (([], [], []), {}, "same number of episodes"),
        ((STEPS, STEPS[:1], STEPS), {}, "observations 2, actions 1"),
        (([0, 1], [0, 1], [0, 1]), {}, "give dones"),
        (([0, 1], [0, 1], [0, 1]), {"dones": [1, 0]}, "has not ended"),
        (([0, 1], [0, 1], [0, 1]), {"dones": [0, 2]}, "true or false"),
        (([[0, 1], [0]], STEPS, STEPS), {}, r"Episode 1: .*observations of shape \(1,\)"),
        ((STEPS, STEPS, [[0, 1], [0, 1, 2]]), {}, "Episode 1: .*rewards of shape"),
        ((STEPS, STEPS, [[0, np.nan], [0, 1]]), {}, "Episode 0: .*NaN"),
        (([[0, np.inf], [0, 1]], STEPS, STEPS), {}, "observations is NaN or infinite"),
        ((STEPS, [["a", "b"]] * 2, STEPS), {}, "actions must be an array of numbers"),
        (([[0, 1], STEPS], STEPS, STEPS), {}, "Episode 1: its steps hold"),
        ((STEPS, STEPS, STEPS), {"lengths": [2, 3]}, "a length of 3"),
        ((STEPS, STEPS, STEPS), {"action_space": spaces.Discrete(1)}, "actions do not fit"),
        ((STEPS, STEPS, STEPS), {"lengths": [1, 2]}, "a reward past its length"),
        ((STEPS, [[0.5, 0.1]] * 2, [1, 2]), {}, "may be one step"),
        ((STEPS, None, STEPS), {}, "Give the actions"),
        ((STEPS, STEPS, STEPS), {"hiden": 3}, "hidden"),
    ],
)
def test_a_mistake_is_named(arrays, options, cause):
    with pytest.raises(ValueError, match=cause):
        assign_credit("rrd", *arrays, **options)


@pytest.mark.parametrize(("name", "shape"), [("trt-published", (1, 4097)), ("stas", (1, 4097, 2))])
def test_attention_refuses_a_long_episode(name, shape):
    with pytest.raises(ValueError, match="passed 4,096 steps"):
        fit_method(name, recorded_episodes(np.zeros(shape), np.zeros(shape), [1.0]))


def test_it_needs_no_learner():
    code = "import sys, delayed_wrappers as w; w.assign_credit('uniform', [[0, 1]], [[0, 1]], [4]);"
    assert (
        run_python(code + "print({'stable_baselines3', 'torch'} & set(sys.modules))") == "set()\n"
    )


def test_a_choice_that_the_fit_never_saw_is_refused():
    method = fit_method("rrd", recorded_episodes(STEPS, [STEPS] * 2, [8.0, 3.0]), passes=0.01)
    with pytest.raises(ValueError, match="outside MultiDiscrete"):
        method.credit(recorded_episodes([[0, 1]], [[[2, 0], [0, 0]]], [1.0]))


def test_tensors_and_columns_of_mixed_types_are_read():
    seen = np.array([[[0.5, True], [1.5, False]]] * 2, object)
    credit = assign_credit("uniform", seen, torch.tensor(STEPS), torch.tensor([4.0, 2.0]))
    assert credit.tolist() == [[2, 2], [1, 1]]


def test_moving_nothing_warns():
    with pytest.warns(UserWarning, match="no reward to move"):
        assign_credit("uniform", STEPS, STEPS, [[1, 1], [2, 2]])
