"""CUDA against the CPU. `make gpu` runs these with the benchmark.

Each also runs with the CPU in the GPU's place, so that its own code is checked everywhere.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN

from delayed_baselines import training
from delayed_baselines.config import RunConfig
from delayed_baselines.devices import choose_device
from delayed_baselines.dialogue import reply
from delayed_baselines.learners import COMA, QMIX, SQDDPG, Rainbow, Supervised
from delayed_baselines.presets import configure
from delayed_plugins import METHODS, Setting
from delayed_wrappers import make_vec_env, wrap
from delayed_wrappers.stas import STAS
from dialogue_toys import BEST, write_corpus
from lab import cli, read_json
from team_toys import Crew, game
from toys import Levers, random_episodes, run_python

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
on_both = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NEEDS_CUDA])]
)
OPTIONS = {"trt": {"learning_rate": 0.003}, "trt-published": {"threshold": 0.0}}


@on_both
@pytest.mark.parametrize("name", OPTIONS)
def test_a_method_learns_and_scores_as_on_the_cpu(name, device):
    env = Levers()
    batches = [random_episodes(env, 32, seed) for seed in range(6)]
    here, there, copy = (
        METHODS.load(name)(
            Setting(env.observation_space, env.action_space, device=d, seed=0), **OPTIONS[name]
        )
        for d in ("cpu", device, device)
    )
    for batch in batches[:-1]:
        here.fit(batch)
        there.fit(batch)
    copy.restore(here.state())
    expected = here.credit(batches[-1])
    moved = np.abs(expected - batches[-1].rewards).max()
    assert moved > 0.01
    np.testing.assert_allclose(copy.credit(batches[-1]), expected, atol=1e-3 * moved)
    np.testing.assert_allclose(there.credit(batches[-1]), expected, atol=0.1 * moved)


@on_both
@pytest.mark.parametrize(("algo", "method"), [("ppo", "trt"), ("recurrent-a2c", "trt-published")])
def test_a_save_opens_and_resumes_where_there_is_no_gpu(algo, method, device, tmp_path):
    options = {"steps": 2400, "n_envs": 4, "algo_kwargs": {"n_steps": 150}}
    config = configure("KeyGiftsSealed-v0", algo, method, device=device, **options)
    _, result = training.train(config, tmp_path, should_stop=lambda frames: frames >= 1200)
    assert result["device"].startswith(device)
    code = """
import dataclasses, pathlib, sys, torch
from delayed_baselines import folders, training
from delayed_wrappers import load
folder = pathlib.Path(sys.argv[1])
assert not torch.cuda.is_available() and load(folder / "model.zip").method.state()
config = dataclasses.replace(folders.read_config(folder), device="cpu")
training.train(config, folder, resume=True)
"""
    run_python(code, tmp_path, CUDA_VISIBLE_DEVICES="")
    result = read_json(tmp_path / "result.json")
    assert (result["status"], result["device"], result["resumed_at"]) == ("finished", "cpu", [1200])
    assert cli(f"eval {tmp_path} --episodes 4 --device {device}") == 0


@on_both
def test_stas_learns_and_scores_as_on_the_cpu(device):
    batches = [game(lambda coins: 4.0 * coins[1, 0], 3, 64, seed, (2, 5)) for seed in range(6)]
    setting = Setting(spaces.Box(0, 1, (1,)), spaces.Discrete(2), seed=0, n_agents=3)
    here, there = (STAS(replace(setting, device=d)) for d in ("cpu", device))
    for batch in batches[:-1]:
        here.fit(batch)
        there.fit(batch)
    expected = here.credit(batches[-1])
    assert expected.max() > 0.6  # three times the tolerance
    np.testing.assert_allclose(there.credit(batches[-1]), expected, atol=0.2)
    with_dropout = STAS(replace(setting, device=device), dropout=0.5)
    assert with_dropout.fit(batches[0])["loss"] < 2


@on_both
@pytest.mark.parametrize("learner", [QMIX, COMA, SQDDPG])
def test_a_team_learner_learns_a_late_reward_and_opens_on_the_cpu(learner, device, tmp_path):
    envs = make_vec_env(Crew, 8, per_agent=True)
    agent = learner("MlpPolicy", envs, passes=8, width=32, seed=0, device=device).learn(8000)
    agent.save(tmp_path / "agent")
    agent = learner.load(tmp_path / "agent", device="cpu")
    assert agent.predict(envs.reset(), deterministic=True)[0].all()  # each is paid for a first 1


@on_both
@pytest.mark.parametrize("learner", [Rainbow, Supervised])
def test_an_encoder_decoder_learns_its_replies_and_opens_on_the_cpu(learner, device, tmp_path):
    envs = make_vec_env("Dialogue-v0", 32, 0, {"corpus": write_corpus(tmp_path), "held_out": 0})
    small = {"embedding": 16, "width": 32, "batch_size": 32, "learning_rate": 0.01, "seed": 0}
    agent = learner("MultiInputPolicy", envs, **small, device=device).learn(5000)
    agent.save(tmp_path / "agent")
    for each in (agent, learner.load(tmp_path / "agent", device="cpu")):
        assert {line: reply(each, line) for line in BEST} == BEST


@on_both
def test_td_errors_are_read_and_weighted_as_on_the_cpu(device):
    def priorities(device):
        agent = DQN("MlpPolicy", Levers(), learning_starts=200, seed=0, device=device)
        agent = wrap(agent, "trt+n-step+per+reward-backprop", trt={"alpha": 0}).learn(200)
        agent.train(gradient_steps=2, batch_size=32)
        return agent.replay_buffer.priorities[:200]

    found = priorities(device)
    assert len(np.unique(found)) > 10
    np.testing.assert_allclose(found, priorities("cpu"), atol=0.02)


@on_both
def test_trt_teaches_a_late_reward(device, tmp_path):
    options = {"n_steps": 10, "gamma": 0.5, "learning_rate": 0.01}  # too short-sighted alone
    config = RunConfig("toys:Levers", "a2c", "trt", 8000, 0, 16, device, algo_kwargs=options)
    assert training.train(config, tmp_path)[1]["final"]["is_success"] > 0.9


@on_both
@pytest.mark.parametrize("algo", ["ppo", "a2c", "recurrent-a2c"])
def test_the_large_batch_form_trains(algo, device, tmp_path):
    line = f"train KeyGiftsSealed-v0 --algo {algo} --large-batch --env-kwargs delay=0"
    size = "--n-envs 64 --steps 12800" if device == "cpu" else "--steps 409600"
    assert cli(f"{line} {size} --out {tmp_path}") == 0
    result = read_json(tmp_path / "result.json")
    assert result["device"].startswith(device) and result["final"]["episodes"] >= 128


@pytest.mark.parametrize("has_gpu", [False, True])
def test_auto_takes_a_gpu_only_for_heavy_work(has_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    flat, picture = spaces.Box(0, 1, (245,)), spaces.Box(0, 255, (84, 84, 3), np.uint8)
    small, large = (
        configure("KeyGifts-v0", device="auto"),
        configure("KeyGifts-v0", large_batch=True),
    )
    assert choose_device(small, flat) == "cpu"
    heavy = {choose_device(large, flat), choose_device(small, spaces.Dict(view=picture))}
    assert heavy == {"cuda" if has_gpu else "cpu"}
