"""TRT on every on-policy learner and kind of space."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from delayed_wrappers import GridExtractor, TRTWrapper, make_vec_env
from delayed_wrappers.trt.forecaster import Forecaster
from toys import AnySpaces, Levers

VECTOR, PICTURE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (40, 36, 3), np.uint8)
SPACES = [
    (VECTOR, spaces.Box(-1, 1, (2,))),
    (spaces.Box(-1, 1, (2, 3), np.float64), spaces.MultiBinary(3)),
    (PICTURE, spaces.Discrete(3)),
    (spaces.Discrete(5), spaces.MultiDiscrete([2, 3])),
    (spaces.MultiDiscrete([3, 4]), spaces.Discrete(2)),
    (
        spaces.Dict(a=VECTOR, b=spaces.Discrete(4), c=PICTURE, d=spaces.MultiBinary(2)),
        spaces.Discrete(2),
    ),
]
MODELS = [{}, {"model": "classifier", "transport": "values", "threshold": 0.0}]


def build(learner, env, **options):
    kind = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
    return learner(kind + ("LstmPolicy" if learner is RecurrentPPO else "Policy"), env, **options)


@pytest.fixture
def trusting(monkeypatch):
    """These payoffs are random, so the forecast would rightly be ignored."""
    monkeypatch.setattr(Forecaster, "trust", 1.0)


def assert_trains_with_credit(agent, steps):
    """Some update's advantages must differ from those that the true rewards give."""
    learner, gaps = type(agent.agent), []

    def train(self):
        buffer = self.rollout_buffer
        if agent.method.causal:  # these tasks pay nothing on an episode's first step
            gaps.append(np.abs(buffer.rewards * buffer.episode_starts).max())
        else:  # published TRT leaves the critic's target as it was
            gaps.append(np.abs(buffer.advantages + buffer.values - buffer.returns).max())
        learner.train(self)

    agent.agent.__class__ = type("Spy", (learner,), {"train": train})
    agent.learn(steps)
    assert max(gaps) > 1e-4 and np.isfinite(agent.policy.parameters_to_vector()).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("observations", "actions"), SPACES)
@pytest.mark.parametrize("learner", [A2C, PPO, RecurrentPPO, MaskablePPO, TRPO])
def test_every_space(learner, observations, actions, model, trusting):
    if learner is MaskablePPO and isinstance(actions, spaces.Box | spaces.MultiBinary):
        actions = spaces.Discrete(4)
    if learner is RecurrentPPO and spaces.MultiBinary is type(actions):
        pytest.skip("plain RecurrentPPO fails on MultiBinary actions")
    if learner is RecurrentPPO and spaces.MultiDiscrete is type(observations):
        pytest.skip("plain RecurrentPPO fails on MultiDiscrete observations")
    envs = DummyVecEnv([partial(AnySpaces, observations, actions)] * 2)
    small = {"policy_kwargs": {"lstm_hidden_size": 8}} if learner is RecurrentPPO else {}
    small |= {} if learner is A2C else {"n_steps": 16, "batch_size": 16}
    small |= {} if learner in (A2C, TRPO) else {"n_epochs": 1}
    assert_trains_with_credit(TRTWrapper(build(learner, envs, seed=0, **small), **model), 64)


@pytest.mark.parametrize("model", MODELS)
def test_subprocesses_normalisation_and_frame_stacks(model, trusting):
    envs = SubprocVecEnv(
        [partial(gym.make, "delayed_envs:KeyGifts-v0", delay=9, num_gifts=63)] * 2, "spawn"
    )
    agent = TRTWrapper(A2C("MlpPolicy", VecFrameStack(VecNormalize(envs), 2), seed=0), **model)
    assert_trains_with_credit(agent, 900)
    envs.close()


@pytest.mark.parametrize("env_id", ["KeyGifts-v0", "KeyGiftsSealed-v0"])
def test_grid_observations(env_id, trusting):
    envs = make_vec_env(env_id, 2, env_kwargs={"obs_mode": "grid", "delay": 9, "num_gifts": 63})
    agent = build(A2C, envs, policy_kwargs={"features_extractor_class": GridExtractor})
    inputs = []
    agent.policy.features_extractor.cnn.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    assert_trains_with_credit(TRTWrapper(agent), 900)
    assert (inputs[0].sum(1) == 3).all()  # one-hot object, colour and state in every cell
    with pytest.raises(ValueError, match="norm_obs=False"):
        build(A2C, VecNormalize(envs), policy_kwargs=agent.policy_kwargs).learn(10)
    with pytest.raises(ValueError, match="GridExtractor needs"):
        GridExtractor(PICTURE)


@pytest.mark.parametrize(
    ("learner", "steps"),
    [(A2C, 6000), (PPO, 8192), (MaskablePPO, 8192), (TRPO, 8192), (RecurrentPPO, 2048)],
)
def test_default_learners_learn_what_their_discount_hides(learner, steps):
    """At gamma 0.1 the payoff is worth 1e-7 at the lever, and A2C's rollouts never span the two."""

    def chance_of_pulling(wrapper):
        small = {"policy_kwargs": {"lstm_hidden_size": 16}} if learner is RecurrentPPO else {}
        agent = wrapper(build(learner, Levers(), gamma=0.1, seed=0, **small)).learn(steps)
        return agent.predict(np.tile(np.float32([1, 0, 0]), (2000, 1)))[0].mean()

    assert chance_of_pulling(TRTWrapper) > 0.8 > chance_of_pulling(lambda agent: agent)


@pytest.mark.parametrize("payoff", [1.0, -1.0])
def test_undiscounted_learners_take_a_useful_step_and_avoid_a_harmful_one(payoff):
    envs = make_vec_env(partial(Levers, payoff=payoff, lengths=(6, 20)), 8)
    agent = A2C("MlpPolicy", envs, gamma=1, gae_lambda=0.5, learning_rate=3e-3, seed=0)
    actions, _ = TRTWrapper(agent).learn(12_000).predict(np.tile(np.float32([1, 0, 0]), (500, 1)))
    assert actions.mean() == pytest.approx(float(payoff > 0), abs=0.1)
