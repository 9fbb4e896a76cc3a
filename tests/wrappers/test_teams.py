"""Teams on SB3: the per-agent `VecEnv`, and credit for each agent under one policy or several."""

import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from mpe2 import simple_speaker_listener_v4, simple_tag_v4
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from delayed_envs import ParallelDelayReward
from delayed_wrappers import (
    CreditCallback,
    Independent,
    NStepWrapper,
    STASWrapper,
    agent_views,
    load,
    make_vec_env,
    wrap,
)
from delayed_wrappers.replay import relabelling
from delayed_wrappers.sb3.independent.team import learners_of
from delayed_wrappers.teams.padding import Padding
from team_toys import Crew, HindsightSignature, Relay, Signature
from toys import Levers, run_python

ON_POLICY, OFF_POLICY = [A2C, PPO, TRPO, MaskablePPO, RecurrentPPO], [DQN, QRDQN]
CONTINUOUS = [SAC, TD3, DDPG, TQC, CrossQ]
both_ways = pytest.mark.parametrize("independent", [False, True])
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


def crews(n_envs=2, **options):
    return make_vec_env(lambda: Crew(**{"lengths": (3, 5, 4)} | options), n_envs, 0, per_agent=True)


def build(learner, envs, independent, **options):
    policy = "MlpLstmPolicy" if learner is RecurrentPPO else "MlpPolicy"
    small = {"lstm_hidden_size": 4} if learner is RecurrentPPO else {"net_arch": [16]}
    if learner in ON_POLICY:
        defaults = {"n_steps": 7} | ({"n_epochs": 1} if "PPO" in learner.__name__ else {})
    else:
        defaults = {"buffer_size": 600, "learning_starts": 20, "batch_size": 8, "train_freq": 2}
    options = {"seed": 0, "policy_kwargs": small} | defaults | options
    if independent:
        return Independent(learner(policy, v, **copy.deepcopy(options)) for v in agent_views(envs))
    return learner(policy, envs, **options)


def weights(agent):
    vectors = (
        torch.nn.utils.parameters_to_vector(a.policy.parameters()) for a in learners_of(agent)
    )
    return [vector.detach().clone() for vector in vectors]


def same(first, second):
    return [torch.equal(a, b) for a, b in zip(first, second, strict=True)]


def signatures(observations, actions):
    """What `Signature` pays, from (steps, teams, agents, ...) arrays."""
    own = 100 * observations[..., 0] + observations[..., 1]
    return own + 10 * np.roll(actions[..., 0], -1, -1)


def by_team(parts):
    """Each learner's (steps, slots, width) as one (steps, teams, 3 agents, width)."""
    return np.stack(parts, 2).reshape(len(parts[0]), -1, 3, parts[0].shape[-1])


class Rollouts(BaseCallback):
    def _on_training_start(self):
        self.found, self.expected = [], []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        buffers = [learner.rollout_buffer for learner in learners_of(self.model)]
        seen, done = (
            by_team([getattr(b, n) for b in buffers]) for n in ("observations", "actions")
        )
        self.expected.append(signatures(seen, done))
        self.found.append(by_team([buffer.rewards[..., None] for buffer in buffers])[..., 0])


@both_ways
@pytest.mark.parametrize("learner", ON_POLICY)
def test_each_agent_trains_on_its_own_credit(learner, independent):
    agent, rollouts = wrap(build(learner, crews(), independent), Signature), Rollouts()
    agent.learn(6 * 28, rollouts)
    assert agent.num_timesteps == 6 * 28 and len(rollouts.found) == 4
    np.testing.assert_allclose(rollouts.found, rollouts.expected)
    assert len(agent.method.seen) == 13  # 24 steps are 6 episodes, and 4 more fit one team's next
    for episode in agent.method.seen:
        assert (episode.observations[..., 0] == [0, 1, 2]).all()
        assert (episode.last_observations[..., 1] == episode.lengths).all()
        assert episode.returns == episode.actions[0] @ [1, 2, 3]


@both_ways
def test_hindsight_credit_reaches_each_agent_too(independent, monkeypatch):
    def check(agent):
        buffer = agent.rollout_buffer
        who, time = buffer.observations[:, 0, 0], buffer.observations[:, 0, 1]
        others.append(buffer.rewards[:, 0] - 100 * who - time)

    others = []
    monkeypatch.setattr(A2C, "train", check)
    agent = wrap(build(A2C, crews(), independent), HindsightSignature).learn(6 * 28)
    chosen = sum(episode.actions.sum() for episode in agent.method.seen)
    assert set(np.concatenate(others)) == {0, 10} and np.concatenate(others).sum() == 10 * chosen


@both_ways
@pytest.mark.parametrize("method", [Signature, HindsightSignature])
@pytest.mark.parametrize("learner", OFF_POLICY + CONTINUOUS)
def test_each_agents_replay_holds_its_own_credit(learner, method, independent, monkeypatch):
    monkeypatch.setattr(relabelling, "PART_STEPS", 7)  # less than one team's episode
    envs, size = crews(continuous=learner in CONTINUOUS), 60 if independent else 180
    agent = build(learner, envs, independent, buffer_size=size, train_freq=12)
    agent = wrap(agent, method, max_staleness=30).learn(6 * 48)
    buffers = [each.replay_buffer for each in learners_of(agent)]
    seen, done = (by_team([getattr(b, n) for b in buffers]) for n in ("observations", "actions"))
    done = (done + 1) / 2 if learner in CONTINUOUS else done
    found = by_team([buffer.credit[..., None] for buffer in buffers])[..., 0]
    np.testing.assert_allclose(found, signatures(seen, done), atol=1e-4)
    assert all(each._n_updates for each in learners_of(agent)) and len(agent.method.seen) == 24


@both_ways
@pytest.mark.parametrize("method", [Signature, HindsightSignature])
@pytest.mark.parametrize("learner", [PPO, DQN])
def test_no_learner_updates_during_a_warm_up(learner, method, independent):
    agent = wrap(build(learner, crews(), independent), method, warmup=20)
    start = weights(agent)
    with pytest.warns(UserWarning, match="no update: .*Signature is still warming up"):
        agent.learn(6 * 28)
    assert all(same(weights(agent), start))
    assert not any(same(weights(agent.learn(6 * 70, reset_num_timesteps=False)), start))


@both_ways
@pytest.mark.parametrize("learner", [A2C, DQN])
def test_stas_teaches_a_first_step_that_discounting_hides(learner, independent):
    def final_return(method):
        options = {"n_steps": 6} if learner is A2C else {"target_update_interval": 50}
        agent = build(
            learner, crews(4, lengths=(6,)), independent, gamma=0.0, learning_rate=0.01, **options
        )
        agent = wrap(agent, method).learn(7200)
        return evaluate_policy(agent, crews(4, lengths=(6,)), 120, deterministic=learner is DQN)[0]

    assert final_return("stas") > 5.7  # of 1 + 2 + 3; chance gives 3
    if learner is A2C:
        assert final_return("none") < 5


def test_with_one_agent_stas_decomposes_in_time():
    agent = A2C(
        "MlpPolicy", make_vec_env(Levers, 8, 0), n_steps=10, gamma=0, learning_rate=0.01, seed=0
    )
    agent = STASWrapper(agent).learn(6000)
    assert agent.method.setting.n_agents == 1 and np.mean(agent.ep_success_buffer) > 0.9


@both_ways
@pytest.mark.parametrize("method", ["stas", "trt", "stas+n-step"])
def test_a_team_saves_loads_and_trains_on(method, independent, tmp_path):
    agent = wrap(build(DQN, crews(), independent), method)
    agent.learn(600, CheckpointCallback(100, tmp_path, "team"))
    seen = crews(5).reset()
    for env in (None, crews()):
        again = load(tmp_path / "team_600_steps.zip", env)
        assert repr(again) == repr(agent) and again.num_timesteps == 600
    agent.save(tmp_path / "last")
    again = load(tmp_path / "last", crews())
    assert np.array_equal(*(a.predict(seen, deterministic=True)[0] for a in (agent, again)))
    state = agent.methods[0].state()
    assert all(np.array_equal(state[key], v) for key, v in again.methods[0].state().items())
    assert not any(same(weights(again.learn(300, reset_num_timesteps=False)), weights(agent)))


def test_a_shared_policy_opens_without_this_package_and_minds_its_team_size(tmp_path):
    STASWrapper(build(PPO, crews(), False), warmup_episodes=0).learn(60).save(tmp_path / "a")
    code = "import sys; sys.modules['delayed_wrappers'] = None\n"
    code += "from stable_baselines3 import PPO; print(PPO.load(sys.argv[1]).num_timesteps)"
    assert run_python(code, tmp_path / "a").strip() == "84"
    with pytest.raises(ValueError, match="built for teams of 3, and this environment has 2"):
        load(tmp_path / "a", crews(n_agents=2)).learn(10)


def test_tag_trains_separate_learners_on_their_own_spaces_and_rewards():
    def trained():
        envs = make_vec_env(simple_tag_v4.parallel_env, 2, 0, {"max_cycles": 5}, per_agent=True)
        return build(PPO, envs, True, n_steps=10).learn(160, note)

    def note(loop, _):
        steps.append(copy.deepcopy((loop["dones"], loop["infos"])))
        return True

    steps = []
    first, second = trained(), trained()
    assert [agent.observation_space.shape for agent in first.agents] == [(16,)] * 3 + [(14,)]
    assert all(same(weights(first), weights(second))) and not torch.equal(*weights(first)[:2])
    dones, infos = steps[4]
    assert dones.dtype == bool and dones.all() and all(i["TimeLimit.truncated"] for i in infos)
    assert (
        not infos[3]["terminal_observation"][14:].any()
        and infos[0]["terminal_observation"][14:].any()
    )
    returns = [[episode["r"] for episode in agent.ep_info_buffer] for agent in first.agents]
    assert returns[0] == returns[1] != returns[3]


def test_opponents_are_refused_as_a_team():
    class Duel(Crew):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, rewards | {"hand_2": -rewards["hand_2"]}, *rest

    agent = STASWrapper(build(A2C, make_vec_env(Duel, 8, per_agent=True), False))
    with pytest.raises(ValueError, match="Agents 0 and 2, counting from 0, are opponents"):
        agent.learn(2000)


@both_ways
@pytest.mark.parametrize("continuous", [False, True])
def test_unequal_spaces_train_under_stas(continuous, independent):
    def maker():
        return ParallelDelayReward(
            simple_speaker_listener_v4.parallel_env(max_cycles=4, continuous_actions=continuous)
        )

    agent = STASWrapper(build(PPO, make_vec_env(maker, 2, per_agent=True), independent))
    start = weights(agent)
    assert not any(same(weights(agent.learn(200)), start))
    if independent:
        env = maker()
        actions, _ = agent.predict(env.reset(seed=0)[0])
        assert all(actions[name] in env.action_space(name) for name in env.possible_agents)


@pytest.mark.filterwarnings("ignore:.*still warming up")  # its returns never differ
def test_absent_agents_see_zeros_and_keep_their_slots():
    envs = make_vec_env(Relay, per_agent=True)
    assert envs.reset().tolist() == [[1, 0, 0, 0, 0], [0] * 5]
    assert np.array(envs.env_method("action_masks")).tolist() == [[1, 1, 0, 0], [1] * 4]
    steps = [envs.step(np.array([3, 3])) for _ in range(4)]
    assert [step[1].tolist() for step in steps] == [[1, 0], [1, 10], [0, 10], [0, 10]]
    assert [step[2].any() for step in steps] == [False, False, False, True]
    assert steps[2][0].tolist() == [[0] * 5, [3, 3, 0, 0, 0]]
    assert [info["episode"]["r"] for info in steps[3][3]] == [2, 30]
    team = STASWrapper(build(MaskablePPO, envs, True), warmup_episodes=1).learn(28)
    assert [agent.action_space.n for agent in team.agents] == [2, 4]


def test_padding_round_trips_every_kind_of_space():
    own = [
        spaces.Box(-2, -1, (2, 2)),
        spaces.Discrete(3, start=5),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(2),
        spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, (3,))),
    ]
    padding = Padding(own)
    for agent, space in enumerate(own):
        batched = batch_space(space, 6)
        batched.seed(agent)
        wide = padding.widen(agent, batch := batched.sample())
        assert all(row in padding.space for row in wide)
        np.testing.assert_equal(padding.narrow(agent, wide), batch)
        assert padding.narrow(agent, np.random.default_rng(0).normal(size=wide.shape)) in batched


def test_learners_of_both_kinds_train_side_by_side_under_one_callback(tmp_path):
    views = agent_views(crews())
    agents = [
        PPO("MlpPolicy", VecNormalize(views[2]), n_steps=8, batch_size=8),
        DQN("MlpPolicy", views[0], buffer_size=100, learning_starts=0, seed=0),
        DQN("MlpPolicy", views[1], buffer_size=100, learning_starts=0, seed=0),
    ]
    team = Independent(agents)
    start, evaluation = (
        weights(team),
        EvalCallback(crews(), eval_freq=8, verbose=0, best_model_save_path=tmp_path),
    )
    NStepWrapper(team).learn(90, evaluation, progress_bar=True)
    assert [agent.num_timesteps for agent in team.agents] == [32] * 3 and evaluation.n_calls == 16
    assert not any(same(weights(team), start)) and load(tmp_path / "best_model").method.n == 3
    assert [type(agent) for agent in Independent.load(tmp_path / "best_model").agents] == [
        DQN,
        DQN,
        PPO,
    ]
    draws = ([agent.action_space.sample() for _ in range(40)] for agent in team.agents[:2])
    assert next(draws) != next(draws)


def test_a_team_goes_on_after_a_stop_or_an_error_and_can_be_copied():
    def fail(*_):
        raise RuntimeError("broken")

    agent = wrap(build(PPO, crews(), True), Signature)
    agent.learn(1000, lambda *_: agent.num_timesteps < 60)
    assert agent.num_timesteps == 60
    with pytest.raises(RuntimeError, match="broken"):
        agent.learn(100, fail, reset_num_timesteps=False)
    twin, rollouts = copy.deepcopy(agent), Rollouts()
    before = len(agent.method.seen)
    twin.learn(84, rollouts, reset_num_timesteps=False)
    np.testing.assert_allclose(rollouts.found, rollouts.expected)
    assert len(agent.method.seen) == before < len(twin.method.seen)
    plain = Rollouts()
    twin.agent.learn(42, plain)
    assert np.max(plain.found) <= 6
    twin.agent.learn(42, [CreditCallback(Signature), plain])
    np.testing.assert_allclose(plain.found, plain.expected)


def test_mistakes_are_named():
    views = agent_views(crews())
    agents = [PPO("MlpPolicy", view, n_steps=8 * (1 + view.index), batch_size=8) for view in views]
    mixed = [*agents[:2], DQN("MlpPolicy", views[2], buffer_size=10)]
    with warnings.catch_warnings(action="ignore"):
        mistakes = {
            "per_agent needs a team": lambda: make_vec_env("CartPole-v1", per_agent=True),
            "take turns": lambda: make_vec_env(simple_tag_v4.env, per_agent=True),
            "per_agent=True": lambda: agent_views(make_vec_env(Crew)),
            "around each of the agent_views": lambda: agent_views(VecNormalize(crews())),
            "on its agent's view": lambda: Independent([PPO("MlpPolicy", crews())]),
            "needs one learner": lambda: Independent(agents[:2]),
            "cannot go on alone": lambda: agents[0].learn(10),
            "same n_steps": lambda: STASWrapper(Independent(agents)),
            "all be on-policy": lambda: STASWrapper(Independent(mixed)),
            "reshapes what a learner sees": lambda: Independent(
                A2C("MlpPolicy", VecFrameStack(view, 2)) for view in views
            ).predict(np.zeros((3, 3))),
            "a row for each of 3": lambda: Independent(agents).predict(np.zeros((4, 3))),
        }
        for message, mistake in mistakes.items():
            with pytest.raises(ValueError, match=message):
                mistake()


def test_a_teams_settings_are_its_learners(tmp_path):
    agent = STASWrapper(build(PPO, crews(), True))
    agent.ent_coef = 0.5
    assert [each.ent_coef for each in agent.agents] == [agent.ent_coef] * 3 == [0.5] * 3
    agent.save(tmp_path / "a")
    again = load(tmp_path / "a", learning_rate=1e-5, passes=2)
    assert {each.learning_rate for each in again.agents} == {1e-5}
    assert (again.method.learning_rate, again.method.passes) == (0.003, 2)


def test_a_checkpoint_has_every_learners_normaliser_and_replay(tmp_path):
    options = {"buffer_size": 200, "learning_starts": 10, "seed": 0}
    team = Independent(DQN("MlpPolicy", VecNormalize(v), **options) for v in agent_views(crews()))
    team.learn(240, CheckpointCallback(40, tmp_path, "a", save_replay_buffer=True))
    seen = np.random.default_rng(0).uniform(0, 5, (300, 3)).astype(np.float32)
    for env in (None, crews()):
        again = Independent.load(tmp_path / "a_240_steps", env)
        for first, second in zip(team.agents, again.agents, strict=True):
            scaled = [each.get_vec_normalize_env().normalize_obs(seen) for each in (first, second)]
            assert np.array_equal(*scaled) and not np.allclose(scaled[0], seen, atol=0.1)
    again.load_replay_buffer(tmp_path / "a_replay_buffer_240_steps.pkl")
    assert [set(b.observations[:30, :, 0].flat) for b in again.replay_buffer] == [{0}, {1}, {2}]
    assert again.learn(60, reset_num_timesteps=False).num_timesteps == 312


def test_slips_with_the_environment_are_noticed():
    with pytest.warns(UserWarning, match="per_agent=True"):
        STASWrapper(PPO("MlpPolicy", make_vec_env(Crew)))
    crew = Crew()
    with pytest.raises(ValueError, match="a new environment at every call"):
        make_vec_env(lambda: crew, 2, per_agent=True)


def test_a_team_saved_in_format_1_opens_whole_and_trains_on():
    team = load(Path(__file__).parents[1] / "stored/0.4.0/team.zip", crews())
    assert (team.num_timesteps, team.method.state()["progress/seen"]) == (126, 10)
    assert [round(float(a.get_vec_normalize_env().obs_rms.count)) for a in team.agents] == [44] * 3
    assert team.learn(42, reset_num_timesteps=False).method.state()["progress/seen"] > 10
