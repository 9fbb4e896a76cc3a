import io
import json
import zipfile

import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor

from delayed_wrappers import TRTWrapper, load, wrap
from toys import Bonus, Levers, random_episodes, run_python

PROBES = np.eye(3, dtype=np.float32)
WITHOUT_US = """
import sys
for name in ("delayed_envs", "delayed_plugins", "delayed_wrappers", "delayed_baselines", "toys"):
    sys.modules[name] = None
import numpy as np, warnings
from stable_baselines3 import PPO
warnings.simplefilter("error")
for path in sys.argv[1:]:
    print(PPO.load(path).predict(np.eye(3), deterministic=True)[0])
"""


@pytest.mark.parametrize("name", ["trt", "trt-published"])
def test_every_zip_opens_whole_and_also_without_our_package(name, tmp_path):
    agent = wrap(PPO("MlpPolicy", Levers(), n_steps=64, n_epochs=1, seed=0), name, alpha=0.75)
    evaluation = EvalCallback(Monitor(Levers()), eval_freq=200, best_model_save_path=tmp_path)
    agent.learn(256, [CheckpointCallback(200, tmp_path), evaluation])
    agent.save(tmp_path / "final")
    paths = sorted(tmp_path.iterdir())
    assert [p.name for p in paths] == ["best_model.zip", "final.zip", "rl_model_200_steps.zip"]
    agents = [load(path) for path in paths]
    assert [a.num_timesteps for a in agents] == [200, 256, 200]
    assert all(a.method.alpha == 0.75 and a.method.state() for a in agents)
    np.testing.assert_equal(agents[1].method.state(), agent.method.state())
    expected = [str(a.predict(PROBES, deterministic=True)[0]) for a in agents]
    assert run_python(WITHOUT_US, *paths).splitlines() == expected


@pytest.mark.parametrize("model", ["forecast", "classifier", "regression"])
def test_a_loaded_method_goes_on_exactly_as_the_original(model):
    env, file = Levers(noise=0.5), io.BytesIO()
    agent = TRTWrapper(A2C("MlpPolicy", env), model=model).learn(300)
    agent.save(file)
    again, episodes = TRTWrapper.load(file, Levers()), random_episodes(env, 30, 0)
    assert isinstance(again, TRTWrapper) and isinstance(again.agent, A2C)
    assert again.method.fit(episodes) == agent.method.fit(episodes)
    assert np.array_equal(again.method.credit(episodes), agent.method.credit(episodes))
    assert again.learn(100, reset_num_timesteps=False).num_timesteps == 400


@pytest.mark.parametrize("name", ["trt", "trt-published"])
def test_an_untrained_agent_and_a_path_without_suffix(name, tmp_path):
    wrap(RecurrentPPO("MlpLstmPolicy", Levers()), name).save(tmp_path / "new" / "agent")
    assert isinstance(load(tmp_path / "new" / "agent").agent, RecurrentPPO)


def test_classes_that_are_no_plugins_are_asked_for(tmp_path):
    class Mine(A2C):
        pass

    path = tmp_path / "agent.zip"
    wrap(Mine("MlpPolicy", Levers()), Bonus, amount=np.float32(2)).save(path)
    with pytest.raises(ValueError, match="learner="):
        load(path)
    with pytest.raises(ValueError, match="method="):
        load(path, learner=Mine)
    assert load(path, learner=Mine, method=Bonus).method.amount == 2


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    agent, path = TRTWrapper(A2C("MlpPolicy", Levers())), tmp_path / "agent.zip"
    agent.save(path)
    before = path.read_bytes()

    def disk_full(self, data):
        self.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(type(path), "write_bytes", disk_full)
    with pytest.raises(OSError):
        agent.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_foreign_cut_off_and_newer_files_are_named(tmp_path):
    path = tmp_path / "agent.zip"
    A2C("MlpPolicy", Levers()).save(path)
    with pytest.raises(ValueError, match="holds no method"):
        load(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("delayed/manifest.json", json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        load(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="cut off"):
        load(path)


def test_each_wrapper_saves_its_own_method_and_load_can_change_an_option(tmp_path):
    first = TRTWrapper(A2C("MlpPolicy", Levers())).learn(50)
    wrap(first.agent, "trt-published")
    first.save(tmp_path / "agent")
    again = load(tmp_path / "agent", alpha=0.5, learning_rate=0.25)
    np.testing.assert_equal(again.method.state(), first.method.state())
    assert (again.method.alpha, again.learning_rate) == (0.5, 0.25)
    assert again.method.learning_rate == first.method.learning_rate
    with pytest.raises(ValueError, match="no environment"):
        again.learn(10)
