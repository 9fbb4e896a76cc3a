"""The interface and the core that QMIX, COMA and SQDDPG share."""

import gc
import json
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from mpe2 import simple_adversary_v3, simple_speaker_listener_v4
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import configure as configure_logger
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import delayed_envs
from delayed_baselines import training
from delayed_baselines.learners import COMA, QMIX, SQDDPG
from delayed_baselines.learners.teams import batch, collector
from delayed_baselines.learners.teams.actions import ActionCode
from delayed_baselines.learners.teams.replay import TeamReplay
from delayed_baselines.presets import configure
from delayed_baselines.sweeps import worker
from delayed_wrappers import STASWrapper, make_vec_env
from lab import cli, curve_of, read_csv, read_json
from simulated_gpu import DEVICE, SimulatedGPU
from team_toys import Crew, Game, Relay, Secret, Turnstile, Whispered

every_learner = pytest.mark.parametrize("learner", [QMIX, COMA, SQDDPG])
QUICK = {"learning_starts": 4, "rollout_episodes": 2, "batch_size": 4, "passes": 4, "width": 8}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quick(learner, env, policy="MlpPolicy", **options):
    return learner(policy, env, **{"seed": 0, "device": "cpu"} | QUICK | options)


def crews(n_envs=2, **options):
    return make_vec_env(lambda: Crew(**options), n_envs, seed=0, per_agent=True)


def weights(agent):
    parts = agent.policy, agent.critic
    return torch.cat([each.detach().cpu().ravel() for part in parts for each in part.parameters()])


def replayed(agent):
    state = agent.replay_buffer.state()
    return agent.layout.batch(
        torch.tensor(state["team/rows"]).split(state["team/lengths"].tolist())
    )


@pytest.mark.parametrize("truncated", [False, True])
def test_episodes_of_uneven_length_are_stored_whole(truncated):
    agent = quick(QMIX, crews(3, lengths=(2, 7, 3), truncated=truncated)).learn(9 * 30)
    stored = replayed(agent)
    lengths = stored.is_step.sum(0).long()
    assert set(lengths.tolist()) == {2, 3, 7}
    for index, length in enumerate(lengths):
        who, time, last_action = stored.observations[: length + truncated, index].unbind(2)
        chosen = stored.actions[:length, index].argmax(2)
        assert (who == torch.arange(3)).all() and (torch.arange(len(time)) == time.T).all()
        assert torch.equal(last_action[1:].long(), chosen[: len(time) - 1])
        paid = stored.rewards[:, index]
        assert paid[length - 1] == paid.sum() == (chosen[0] * torch.tensor([1, 2, 3])).sum()
        assert stored.has_future[:, index].sum() == length + truncated


@pytest.mark.parametrize("memory", ["lstm", "gru", "none"])
def test_acting_step_by_step_is_what_training_unrolls(memory):
    none = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 10**6}
    agent = quick(QMIX, crews(3, n_agents=4, lengths=(5, 9)), memory=memory, **none)
    for parameter in agent.policy.parameters():
        parameter.data.normal_()
    head = agent.policy.network.head.weight.data
    head[2] = head[1].roll(1)  # so that neither choice is always ahead
    agent.policy.network.head.bias.data.zero_()
    agent.units.observe = lambda tables, gamma: torch.zeros(len(tables))
    agent.policy.moments.add(torch.tensor([[0.0, 0, 0], [3, 8, 1]]))
    with pytest.warns(UserWarning, match="made no update"):
        stored = agent.units.standardised(replayed(agent.learn(12 * 40)))
    steps = stored.is_step.bool()
    taken = stored.actions.argmax(3)[steps]
    assert 0.1 < taken.float().mean() < 0.9
    assert torch.equal(agent.policy.network(stored).argmax(3)[steps], taken)


@pytest.mark.parametrize("learner", [QMIX, COMA])
def test_training_in_parts_gives_the_same_weights(learner, monkeypatch):
    def result():
        options = {"normalize_advantage": False} if learner is COMA else {}
        return weights(quick(learner, crews(lengths=(2, 5)), **options).learn(150))

    whole = result()
    monkeypatch.setattr(batch, "PART_STEPS", 20)
    np.testing.assert_allclose(result(), whole, atol=2e-4)


@pytest.mark.parametrize("n_envs", [1, 8, 32])
def test_the_number_of_updates_does_not_depend_on_the_number_of_teams(n_envs):
    agent = COMA("MlpPolicy", crews(n_envs), learning_starts=0, width=8).learn(64 * 12)
    steps = [
        agent.optimizer.state[next(part.parameters())]["step"]
        for part in (agent.policy, agent.critic)
    ]
    assert steps == [64 / 8, 64 * 8 / 16]


@pytest.mark.parametrize(
    "make",
    [
        lambda: "AliceBob-v0",
        lambda: gym.make("AliceBob-v0", obs_mode="raw"),
        lambda: delayed_envs.parallel_env("AliceBob-v0"),
        lambda: make_vec_env("AliceBob-v0", 2, env_kwargs={"obs_mode": "raw"}),
        lambda: VecFrameStack(make_vec_env("AliceBob-v0", 2, per_agent=True), 2),
    ],
)
def test_a_team_is_taken_in_any_view(make):
    agent = quick(QMIX, make()).learn(400)
    is_raw = agent.observation_space.shape == (19,)
    assert agent._n_updates == 2
    assert agent.layout.state == 81 * is_raw


@every_learner
@pytest.mark.parametrize(
    "make",
    [
        Relay,
        lambda: simple_speaker_listener_v4.parallel_env(max_cycles=4),
        lambda: Game(lambda _, a: (None, np.sum(a)), choices=spaces.MultiDiscrete([2, 3])),
    ],
)
def test_agents_may_differ_come_and_go_and_be_asked_by_name(learner, make):
    agent = quick(learner, make()).learn(100)
    agent.save("agent")
    agent, env = learner.load("agent", env=make()), make()
    (seen, _), memory = env.reset(seed=0), None
    while env.agents:
        actions, memory = agent.predict({a: seen[a] for a in env.agents}, memory)
        assert all(actions[name] in env.action_space(name) for name in env.agents)
        seen, *_ = env.step(actions)
    assert agent._n_updates > 0


@every_learner
def test_forbidden_choices_are_never_taken(learner):
    agent, env = quick(learner, Turnstile(), "MultiInputPolicy").learn(300), Turnstile()
    stored = replayed(agent)
    assert stored.forbidden[3, :, :].eq(torch.tensor([False, True, True, False])).all()
    agent.policy.network.head.bias.data[1 + 2] = 100
    assert set(agent.predict(env.reset()[0])[0].values()) <= {1, 3}
    assert (
        cli(f"train team_toys:Turnstile --algo {learner.__name__.lower()} --steps 120 --out a") == 0
    )
    assert cli("eval a --episodes 3") == 0


def test_masks_outside_the_observations_are_asked_for():
    envs = make_vec_env(Whispered, 2, per_agent=True)
    evaluation = MaskableEvalCallback(envs, eval_freq=10, deterministic=False, verbose=0)
    quick(COMA, Whispered()).learn(60, evaluation).save("agent")
    assert 0 < evaluation.best_mean_reward <= 4
    with pytest.raises(ValueError, match="Pass action_masks="):
        COMA.load("agent").predict(envs.reset())


def test_explain_gives_the_learner_its_states_and_masks(tmp_path, capsys):
    options = "memory=none learning_rate=1e-9 passes=64"
    assert (
        cli(f"train team_toys:Whispered --algo coma --steps 300 --out a --algo-kwargs {options}")
        == 0
    )
    assert cli("explain a --out b") == 0
    # The policy is still even between its two allowed choices, of which 1 pays 1.
    for row in read_csv(tmp_path / "b/credit.csv"):
        for name in ("player_0", "player_1"):
            expected = int(row[f"action {name}"]) - 0.5
            assert float(row[f"credit {name}"]) == pytest.approx(expected, abs=0.15)
    assert cli("play a --gif a.gif") == 2 and "no render()" in capsys.readouterr().err


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, 0], [5, 0]]),
        spaces.MultiBinary(3),
        spaces.Box(np.float32([[-1, 2]]), np.float32([[5, 3]])),
    ],
)
def test_actions_survive_coding(space):
    space.seed(0)
    actions, code = np.array([space.sample() for _ in range(40)]), ActionCode(space)
    decoded = code.decode(code.encode(actions).numpy())
    np.testing.assert_allclose(decoded, actions, atol=1e-6)
    assert all(action in space for action in decoded)


def test_predict_answers_in_the_form_it_was_asked_and_forgets_at_a_start():
    envs = make_vec_env("EpisodicSpread-v0", 4, seed=0)
    agent, joint = quick(QMIX, envs).learn(600), envs.reset()
    actions, memory = agent.predict(joint)
    assert actions.shape == (4, 3)
    assert np.array_equal(agent.predict(joint.reshape(12, -1))[0], actions.ravel())
    assert np.array_equal(agent.predict(joint[1])[0], actions[1])
    by_name = agent.predict(dict(zip(agent.team["agents"], joint[2], strict=True)))[0]
    assert list(by_name.values()) == actions[2].tolist()
    _, later = agent.predict(joint, memory, episode_start=np.array([True, False, False, True]))
    is_same = np.isclose(later[1], memory[1], atol=1e-6).all(1)
    assert is_same.tolist() == np.repeat([True, False, False, True], 3).tolist()


@every_learner
def test_a_loaded_agent_with_its_replay_goes_on_as_the_original(learner):
    agent = quick(learner, crews(), exploration_final_eps=1.0).learn(240)
    agent.save("agent")
    agent.save_replay_buffer("replay")
    copy = learner.load("agent", env=crews())
    copy.load_replay_buffer("replay")
    before = weights(agent)
    for each in (agent, copy):
        each.set_random_seed(1)
        each.learn(120)
    assert torch.equal(weights(agent), weights(copy)) and not torch.equal(before, weights(agent))
    assert len(copy.replay_buffer) == 30


def test_the_zip_has_only_the_pickles_that_sb3s_own_have():
    def pickled(agent):
        agent.save("agent")
        data = json.loads(zipfile.ZipFile("agent.zip").read("data"))
        return {
            name for name, value in data.items() if isinstance(value, dict) and ":type:" in value
        }

    assert pickled(quick(QMIX, Relay()).learn(40)) <= pickled(
        PPO("MlpPolicy", crews(), n_steps=32).learn(1)
    )


@every_learner
def test_an_agent_saved_in_format_1_opens(learner):
    path = Path(__file__).parents[1] / f"stored/0.5.0/{learner.__name__.lower()}.zip"
    agent = learner.load(path, env=crews(), device="cpu")
    assert agent.predict(crews().reset(), deterministic=True)[0].tolist() == [1] * 6
    assert agent.learn(24, reset_num_timesteps=False).num_timesteps > 24


@every_learner
def test_sb3s_callbacks_and_logger_work(learner, tmp_path):
    class StopAt(BaseCallback):
        def _on_step(self):
            assert self.locals["rewards"].shape == self.locals["dones"].shape == (6,)
            return self.num_timesteps < 300

    agent = quick(learner, crews())
    agent.set_logger(configure_logger("log", ["csv"]))
    evaluation = EvalCallback(crews(1), eval_freq=20, best_model_save_path="best", verbose=0)
    agent.learn(
        10**6,
        [StopAt(), evaluation, CheckpointCallback(20, "saves", save_replay_buffer=True)],
        log_interval=4,
    )
    assert agent.num_timesteps == 300 and 0 <= evaluation.best_mean_reward <= 6
    assert learner.load("saves/rl_model_240_steps").num_timesteps == 240
    agent.load_replay_buffer("saves/rl_model_replay_buffer_240_steps.pkl")
    assert len(agent.replay_buffer) == 18
    last = [row for row in read_csv(tmp_path / "log/progress.csv") if row["time/episodes"]][-1]
    assert (last["time/episodes"], last["rollout/ep_len_mean"]) == ("24", "4.0")
    assert float(last["train/loss" if learner is QMIX else "train/critic_loss"]) > 0


def test_the_replay_keeps_to_its_limits():
    by_count = quick(QMIX, crews(), buffer_size=5).learn(240)
    envs = make_vec_env("EpisodicSpread-v0", 4, env_kwargs={"n_agents": 15})
    by_size = quick(COMA, envs, buffer_megabytes=1, passes=0.5).learn(4 * 15 * 25 * 3)
    assert (len(by_count.replay_buffer), len(by_size.replay_buffer)) == (
        5,
        2**20 // (26 * 1503 * 4),
    )


@pytest.mark.parametrize("algo", ["qmix", "coma", "sqddpg"])
def test_a_resumed_run_is_the_one_that_never_stopped(algo, tmp_path):
    config = configure("EpisodicTag-v0", algo, steps=1000, n_envs=4, algo_kwargs=QUICK)
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    training.train(config, whole)
    training.train(config, parts, should_stop=lambda frames: frames >= 600)
    assert training.train(config, parts, resume=True)[1]["resumed_at"] == [600]
    learner = {"qmix": QMIX, "coma": COMA, "sqddpg": SQDDPG}[algo]
    assert torch.equal(*(weights(learner.load(f / "model.zip")) for f in (whole, parts)))
    assert curve_of(whole) == curve_of(parts)
    assert read_json(whole / "result.json")["final"]["episodes"] == 40
    assert cli("eval whole --episodes 5") == cli("play whole --gif a.gif") == 0


def test_a_worker_frees_a_runs_replay_before_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_prepare", lambda resources: None)  # it sets up a whole process
    config = configure("EpisodicTag-v0", "coma", steps=100, n_envs=4, algo_kwargs=QUICK)

    def replays_after_a_run(name):
        job = worker.Job(config, tmp_path / name, 60)
        assert not worker.train(worker.Resources(), job, lambda frames: False).traceback
        return sum(type(each) is TeamReplay for each in gc.get_objects())

    gc.disable()
    try:
        assert replays_after_a_run("first") == replays_after_a_run("second")
    finally:
        gc.enable()


@every_learner
@pytest.mark.parametrize("make", [Secret, Turnstile])
def test_training_mixes_no_devices_and_gives_the_cpus_numbers(learner, make):
    def result(device):
        agent = quick(learner, make(), "MultiInputPolicy", device=device, memory="gru").learn(60)
        agent.replay_buffer.restore(agent.replay_buffer.state())
        seen = agent.get_env().reset()
        agent.predict(seen, agent.predict(seen)[1], np.array([True]))
        return weights(agent.learn(24))

    with SimulatedGPU():
        there = result(DEVICE).numpy()
    np.testing.assert_allclose(there, result("cpu"), atol=1e-4)


def test_opponents_are_pointed_out():
    envs = make_vec_env(lambda: simple_adversary_v3.parallel_env(max_cycles=2), 10, seed=0)
    with pytest.warns(UserWarning, match="Agents 0 and 1.* are opponents"):
        quick(QMIX, envs, passes=0.1).learn(660)


def test_an_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr(collector, "MAX_EPISODE_STEPS", 50)
    with pytest.raises(ValueError, match="passed 50 steps"):
        quick(QMIX, Game(lambda *_: (0, 0))).learn(1000)


def saved(learner):
    quick(learner, crews()).save("agent")
    return "agent"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: QMIX("MlpPolicy", "CartPole-v1"), "has one agent"),
        (lambda: QMIX("MlpPolicy", gym.make_vec("AliceBob-v0", 2)), "use .*make_vec_env"),
        (lambda: COMA("MlpPolicy", crews(continuous=True)), "Use SQDDPG"),
        (lambda: QMIX("MlpPolicy", VecNormalize(crews())), "Leave out VecNormalize"),
        (lambda: QMIX("MlpPolicy", crews(), mixer="vdn"), "additive, monotonic"),
        (lambda: COMA("MlpPolicy", crews(), td_lambda=2), "td_lambda must be from 0 to 1"),
        (lambda: STASWrapper(QMIX("MlpPolicy", crews())), "assigns credit itself"),
        (lambda: COMA.load(saved(QMIX)), "holds QMIX, not COMA"),
        (lambda: QMIX.load(saved(QMIX), crews(n_agents=2)), "teams of 3"),
        (lambda: QMIX.load(saved(QMIX), gama=1), "Did you mean gamma"),
        (lambda: QMIX.load(saved(QMIX), width=16), "width"),
        (lambda: QMIX.load(saved(QMIX)).learn(10), "has no environment"),
        (lambda: quick(QMIX, crews()).predict(np.zeros((4, 3))), "each of 3 agents"),
        (lambda: quick(QMIX, crews()).predict({"hand_9": np.zeros(3)}), "hand_9"),
        (lambda: quick(QMIX, Game(lambda *_: (None, np.nan))).learn(10), "NaN"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("KeyGifts-v0 --algo qmix", "is for teams"),
        ("AliceBob-v0 --algo coma --method stas", "only method is none"),
        ("AliceBob-v0 --algo qmix --independent", "cannot be independent"),
        ("AliceBob-v0 --algo sqddpg --normalize-reward", "normalize_reward"),
        ("AliceBob-v0 --algo qmix --algo-kwargs lamda=1", "td_lambda"),
    ],
)
def test_mistakes_on_the_command_line_are_named(line, message, capsys):
    assert cli(f"train {line}") == 2 and message in capsys.readouterr().err
