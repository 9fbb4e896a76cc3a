"""From a sweep's text to its plan. Nothing trains here."""

import pytest

from delayed_baselines.sweeps.plan import folder_name, plan
from delayed_baselines.sweeps.spec import builtin_sweeps, read_sweep

BASE = 'env = "KeyGifts-v0"\nsteps = 1000\n'


@pytest.fixture
def planned(tmp_path):
    def arms(text, encoding="utf-8", **overrides):
        (tmp_path / "s.toml").write_bytes(text.encode(encoding))
        return plan(read_sweep(str(tmp_path / "s.toml"), **overrides))

    return arms


def test_a_grid_is_an_axis_and_any_other_list_is_a_value(planned):
    arms = planned(
        BASE
        + """env_kwargs.gift_reward = [0, 10]
        algo_kwargs.policy_kwargs.net_arch = [8, 8]
        [grid]
        env_kwargs.delay = [0, 5]
        method_kwargs.alpha = [0.5, 1]
        algo_kwargs.policy_kwargs.ortho_init = [false]"""
    )
    assert [str(arm[0].folder()) for arm in arms[:4]] == [
        "KeyGifts-v0,delay=0/ppo,ortho_init=false",
        "KeyGifts-v0,delay=0/ppo+trt,ortho_init=false,alpha=0.5",
        "KeyGifts-v0,delay=0/ppo+trt,ortho_init=false,alpha=1",
        "KeyGifts-v0,delay=5/ppo,ortho_init=false",
    ]
    assert len(arms) == 6 and arms[-1][0].choices == {
        **{"env": "KeyGifts-v0", "algo": "ppo", "method": "trt", "steps": 1000},
        "env_kwargs": {"gift_reward": [0, 10], "delay": 5},
        "algo_kwargs": {"policy_kwargs": {"net_arch": [8, 8], "ortho_init": False}},
        "method_kwargs": {"alpha": 1},
    }


def test_an_entry_overrides_the_top_and_the_command_line_overrides_all(planned):
    text = """grid.algo_kwargs.gamma = [0.9, 0.99]
        method = ["trt", {name = "none", label = "MC", algo_kwargs.gamma = 1, steps = 5}]"""
    arms = [arm[0] for arm in planned(BASE + text, steps=7)]
    assert [(c.learner, c.choices["algo_kwargs"]["gamma"], c.choices["steps"]) for c in arms] == [
        ("ppo + trt, gamma=0.9", 0.9, 7),
        ("ppo + trt, gamma=0.99", 0.99, 7),
        ("ppo, MC", 1, 7),
    ]


def test_a_learner_may_have_methods_of_its_own(planned):
    text = """method = "none"
        algo = ["a2c", {name = "ppo", Methods = ["uniform", {name = "trt", n_envs = 3}]}]"""
    assert [(arm[0].learner, arm[0].choices.get("n_envs")) for arm in planned(BASE + text)] == [
        ("a2c", None),
        ("ppo + uniform", None),
        ("ppo + trt", 3),
    ]


def test_a_cap_gives_each_learner_as_many_candidates_and_a_higher_one_adds_to_them(planned):
    axes = "".join(f"algo_kwargs.option{i} = [1, 2, 3]\n" for i in range(40))
    few, more = (
        planned(f"{BASE}candidates = {cap}\n[tune]\n{axes}method_kwargs.alpha = [1, 0]")
        for cap in (4, 6)
    )
    for short, long in zip(few, more, strict=True):
        assert len(long) == 6 and [c.tuned for c in short] == [c.tuned for c in long[:4]]
        assert set(long[0].choices["algo_kwargs"].values()) == {1}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('env = "KeyGifts-v0"\r\n\r\nsteps = 1000\r\nenv_kwargs.num_gifts = 2', "utf-8-sig"),
        ('env = "KeyGifts-v0"\rsteps = 1000\renv_kwargs.num_gifts = 2', "utf-8"),
        ('Tasks = ["keygifts-v0"]\nSTEPS = 1e3\n[Env-Kwargs]\nnum-gifts = 2', "utf-8"),
        (
            'env = " KeyGifts-v0"\nsteps = "1000"\nlearner = "PPO"\nmethods = ["None", "TRT"]\n'
            "env_kwargs = { num_gifts = 2 }",
            "utf-8",
        ),
    ],
)
def test_a_file_as_people_type_it_means_the_same(planned, text, encoding):
    clean = planned(BASE + "env_kwargs.num_gifts = 2")
    assert [vars(arm[0]) for arm in planned(text, encoding)] == [vars(arm[0]) for arm in clean]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Name a task"),
        ('env = "KeyGifts-v0"', "one budget"),
        ("My sweep\n" + BASE, "not valid TOML.*line 1"),
        (BASE + "seeds =\u00a03", r"seeds =\\xa03"),
        (BASE + "seed = 3", "Did you mean seeds"),
        (BASE + "seeds = [1, 1]", "1 twice"),
        (BASE + "seeds = 2.5", "whole number"),
        (BASE + "seeds = []", "empty list"),
        (BASE + "seeds = [-1]", "must be from 0"),
        (BASE + "seeds = 60_000", "over 100,000 runs"),
        (BASE + "n_envs = [1, 2]", r"under \[grid\]"),
        (BASE + 'until_solved = "yes"', "true or false"),
        (BASE + 'solved = "high"', "must be a number"),
        (BASE + 'method = ["none", "none"]', "a label of its own"),
        (BASE + 'method = "none"\nmethod_kwargs.alpha = 1', "takes none"),
        (BASE + 'envs = "CartPole-v1"', "given twice"),
        (BASE + "method = [{label = 'x'}]", "name ="),
        (BASE + "[grid]\ndelay = [1, 2]", r"env_kwargs\.delay"),
        (BASE + "[grid]\nsteps = [1, 2]", "also set beside it"),
        (BASE + "[grid]\nenv_kwargs.delay = [1, 1.0]", "1 twice"),
        (BASE + "[tune]\nenv_kwargs.delay = [1, 2]", "easier task"),
        (BASE + "tuning_seeds = [4]\ntune.n_envs = [1, 2]", "also a tuning seed"),
        (BASE + "env_kwargs.day = 2020-01-01", "date or time"),
        (BASE + "wrappers = [{scale = 1}]", "Each wrapper"),
        (BASE + "grid.env_kwargs.mode = ['a b', 'A_b']", "share the folder"),
        (BASE + "#" * 2**20, "characters at most"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named(planned, text, message):
    with pytest.raises(ValueError, match=message):
        planned(text)


def test_utf_16_is_named(planned):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        planned(BASE, "utf-16")


@pytest.mark.parametrize("label", ["..", "a/../b", "-rf", "$(x) `y`", "γ" * 300, "tuning", "C:\\x"])
def test_any_label_is_one_harmless_folder(label):
    name = folder_name(label)
    assert 0 < len(name.encode()) <= 100 and name[0] not in ".-" and name != "tuning"
    assert not set(name) & set("/\\$` :")


@pytest.mark.parametrize("name", ["trt-delay", "trt-gift-size", "trt-gift-variance"])
def test_the_published_sweeps_have_five_learners_on_both_tasks(name):
    arms = plan(read_sweep(name))
    assert len(arms) == 2 * 5 * (3 if "variance" in name else 4) and name in builtin_sweeps()
    assert [arm[0].choices["method"] for arm in arms[:5]] == ["none"] * 3 + ["trt-published", "trt"]
