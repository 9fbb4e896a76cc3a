import sys
from pathlib import Path

import gymnasium as gym
import pytest
import sb3_contrib
import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm

from delayed_baselines.cli import main
from delayed_envs.core.registration import register_plugins
from delayed_plugins import LEARNERS, METHODS, PluginError
from delayed_wrappers import make_vec_env
from toys import run_python


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, group, line):
        folder = tmp_path / f"{package}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[delayed_envs.{group}]\n{line}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_every_sb3_learner_is_registered():
    exported = [*vars(stable_baselines3).values(), *vars(sb3_contrib).values()]
    learners = {c for c in exported if isinstance(c, type) and issubclass(c, BaseAlgorithm)}
    assert {LEARNERS.load(name) for name in LEARNERS.names()} >= learners
    assert LEARNERS.name_of(sb3_contrib.RecurrentPPO) == "recurrent-ppo"


def test_a_broken_plugin_is_named_and_takes_nothing_down(install, capsys):
    install("shaky", "methods", "shaky = no_such_module:Method")
    with pytest.raises(PluginError, match=r"'shaky' from shaky fails to load.*no_such_module"):
        METHODS.load("shaky")
    assert METHODS.load("trt").__name__ == "trt"
    assert main(["list"]) == 0 and main(["list", "--check"]) == 1
    assert capsys.readouterr().out.count("BROKEN") == 1


def test_a_duplicate_name_names_both_packages(install):
    install("rival", "methods", "trt = rival:Method")
    with pytest.raises(PluginError, match="delayed-envs and rival"):
        METHODS.load("trt")


def test_a_plain_gymnasium_class_can_be_an_environment_plugin(install, monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    install("levers", "envs", "Levers-v0 = toys:Levers")
    assert make_vec_env("Levers-v0", 2).reset().shape == (2, 3)
    register_plugins()
    assert gym.make("Levers-v0", payoff=2.0).unwrapped.payoff == 2
    assert gym.make_vec("Levers-v0", 3).reset(seed=0)[0].shape == (3, 3)


def test_an_id_that_gymnasium_refuses_takes_nothing_down(install, tmp_path):
    install("clumsy", "envs", "KeyGifts = toys:Levers")
    code = "import gymnasium as gym; print(gym.make('delayed_envs:KeyGifts-v0').action_space)"
    assert run_python(code, PYTHONPATH=tmp_path).strip() == "Discrete(7)"


def test_only_the_chosen_name_is_imported():
    code = "import sys, delayed_plugins as p; p.LEARNERS.names(); p.METHODS.load('none');"
    assert run_python(code + "print('torch' in sys.modules)").strip() == "False"


def test_the_example_installs_and_trains_from_the_command_line(tmp_path):
    example, site, out = (
        Path(__file__).parents[2] / "plugins/example",
        tmp_path / "site",
        tmp_path / "run",
    )
    pip = "import runpy; runpy.run_module('pip', run_name='__main__')"
    run_python(
        pip, "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, example
    )
    script = Path(sys.executable).with_name("delayed-envs")
    program = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    arguments = "train KeyGifts-v0 --method spread-back --method-kwargs share=0.5 --steps 4800"
    run_python(program, *arguments.split(), "--out", out, PYTHONPATH=site)
    assert "delayed-envs-example" in (out / "versions.json").read_text()
    assert "credit/reward_moved" in (out / "progress.csv").read_text()
    check = """
import sys, numpy as np, delayed_wrappers
from delayed_plugins import Episodes
zeros, yes = np.zeros(4), np.array([True])
episode = Episodes(zeros, zeros, np.array([0, 0, 0, 8.0]), np.array([4]), zeros[:1], yes, ~yes)
print(delayed_wrappers.load(sys.argv[1]).method.credit(episode))
"""
    assert run_python(check, out / "model.zip", PYTHONPATH=site).strip() == "[1. 1. 1. 5.]"
