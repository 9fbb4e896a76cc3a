"""A sweep on a real Ray cluster of two nodes on loopback."""

import shutil
import socket
import tempfile
from pathlib import Path

import psutil
import pytest
from ray.cluster_utils import Cluster

from lab import cli, curve_of, read_json, start, wait_until

SWEEP = """env = "KeyGifts-v0"
method = "trt"
seeds = 2
steps = 60_000
n_envs = 4
env_kwargs.delay = 0
algo_kwargs.n_epochs = 2
"""
ALONE = "--steps 60000 --n-envs 4 --env-kwargs delay=0 --algo-kwargs n_epochs=2"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head and one more node, each with a CPU and a share of a GPU that nothing will touch."""
    home = Path(tempfile.mkdtemp(prefix="ray"))  # short, for Ray's socket paths
    # Without this file, Ray asks the cloud's metadata service where it is, even with reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_TMPDIR", str(home))
    node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 10**8}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    nodes.add_node(**node)
    monkeypatch.chdir(tmp_path)  # only now, so that the nodes cannot see this folder
    assert nodes.address.startswith("127.0.0.1:")
    yield nodes
    nodes.shutdown()
    shutil.rmtree(home, ignore_errors=True)


def test_losing_a_node_loses_no_run_and_changes_no_result(cluster, tmp_path):
    Path("s.toml").write_text(SWEEP)
    options = "--checkpoint-seconds 0.5 --gpus-per-run 0.5 --device cpu"
    process = start(f"sweep s.toml --out out --ray {cluster.address} {options}")
    runs = [Path(f"out/KeyGifts-v0/ppo+trt/seed-{seed}") for seed in (0, 1)]
    wait_until(lambda: all((run / "checkpoint.npz").exists() for run in runs), process)
    (node,) = cluster.worker_nodes
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for member in [raylet, *raylet.children(recursive=True)]:
        member.kill()
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0 and "lost its worker" in output, output
    (resumed,) = (run for run in runs if read_json(run / "result.json")["resumed_at"])
    assert cli(f"train KeyGifts-v0 {ALONE} --seed {resumed.name[-1]} --out alone") == 0
    assert curve_of(resumed) == curve_of(Path("alone"))
    assert all(list(run.glob("events.*")) and not (run / "checkpoint.npz").exists() for run in runs)
    assert cli(f"eval {resumed} --episodes 2") == 0


def test_local_modules_travel_and_failures_come_back(cluster):
    Path("helper.py").write_text("def check(size): assert size < 3, 'too large'")
    Path("mine.py").write_text(
        "import gymnasium as gym, helper\n"
        "class Checked(gym.Wrapper):\n"
        "    def __init__(self, size):\n"
        "        super().__init__(gym.make('CartPole-v1')); self.size = size\n"
        "    def step(self, action): helper.check(self.size); return self.env.step(action)\n"
    )
    text = 'env = "mine:Checked"\nalgo = "a2c"\nmethod = "none"\nseeds = 1\nsteps = 50\n'
    Path("s.toml").write_text(text + "grid.env_kwargs.size = [1, 5]")
    line = f"sweep s.toml --out out --ray {cluster.address} --no-report"
    output, _ = (process := start(line)).communicate(timeout=300)
    assert process.returncode == 1 and "1 trained, 0 already finished, 1 failed" in output, output
    assert "too large" in Path("out/mine_Checked,size=5/a2c/seed-0/error.txt").read_text()
    assert "No node" in start(line + " --cpus-per-run 2").communicate(timeout=300)[0]


def test_a_run_keeps_its_cpu_and_a_stop_cancels_those_that_wait(cluster):
    Path("s.toml").write_text('env = "KeyGifts-v0"\nmethod = "none"\nsteps = 1e9')
    process = start(f"sweep s.toml --out out --ray {cluster.address} --checkpoint-seconds 3")
    wait_until(lambda: len(list(Path("out").glob("*/*/*/checkpoint.npz"))) >= 2, process)
    process.terminate()
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 130, output
    results = Path("out").glob("*/*/*/result.json")
    assert [read_json(path)["status"] for path in results] == ["interrupted"] * 2


def test_an_address_with_no_cluster_is_refused_at_once(tmp_path, capsys):
    with socket.socket() as ours:  # bound, so that nothing else is there, but not listening
        ours.bind(("127.0.0.1", 0))
        assert cli(f"sweep smoke --out {tmp_path} --ray 127.0.0.1:{ours.getsockname()[1]}") == 2
    assert "No Ray cluster answers" in capsys.readouterr().err
