"""The Python examples in the README and docs run, with their training cut short."""

import re
from pathlib import Path

import pytest

from delayed_baselines.presets import configure
from delayed_baselines.sweeps.plan import plan
from delayed_baselines.sweeps.spec import read_sweep
from delayed_baselines.training import Trainer

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.sub(r"learn\([\d_]+", "learn(200", code), {})
    assert (tmp_path / "agent.zip").exists() == ("agent.zip" in code)


SWEEPS = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text("utf-8"), re.S)


@pytest.mark.parametrize("text", SWEEPS, ids=range(len(SWEEPS)))
def test_sweep_example_builds(text, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    for arm in plan(read_sweep(str(tmp_path / "s.toml"))):
        assert Trainer(configure(**arm[-1].choices)).agent.num_timesteps == 0
