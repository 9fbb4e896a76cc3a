"""Prints one peer's rate: `python peers.py envpool|navix`, or `jaxmarl|benchmarl AGENTS`.

It imports nothing of ours, so it runs in the peers' own virtual environment.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

BATCH = 256


def best_rate(
    step: Callable[[Any], Any],
    actions: Sequence[Any] | np.ndarray,
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Calls a second of `clock`, in the best of five passes; the first also warms up."""
    seconds = []
    for _ in range(5):
        start = clock()
        for action in actions:
            step(action)
        seconds.append(clock() - start)
    return len(actions) / min(seconds)


def envpool_rate(actions: np.ndarray) -> float:
    import envpool

    envs = envpool.make_gymnasium("MiniGrid-DoorKey-8x8-v0", num_envs=BATCH, num_threads=1)
    envs.reset()
    return BATCH * best_rate(envs.step, actions)


def navix_rate(actions: np.ndarray) -> float:
    """Navix at its best: all the steps in one compiled scan."""
    import jax
    import navix

    env = navix.make(
        "Navix-DoorKey-8x8-v0", observation_fn=navix.observations.symbolic_first_person
    )
    start = jax.vmap(env.reset)(jax.random.split(jax.random.PRNGKey(0), BATCH))

    def step(timestep: Any, batch: Any) -> tuple[Any, Any]:
        timestep = jax.vmap(env.step)(timestep, batch)
        return timestep, timestep.observation

    scan = jax.jit(lambda batches: jax.lax.scan(step, start, batches)[1])
    return actions.size * best_rate(lambda batches: scan(batches).block_until_ready(), [actions])


def jaxmarl_rate(n_agents: int) -> float:
    """JaxMARL's spread at its best: all the steps, with their resets, in one compiled scan."""
    import jax
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3", num_agents=n_agents, num_landmarks=n_agents)
    keys = jax.random.split(jax.random.PRNGKey(0), BATCH)
    start = jax.vmap(env.reset)(keys)[1]

    def step(state: Any, batch: Any) -> tuple[Any, Any]:
        seen, state, rewards, *_ = jax.vmap(env.step)(
            keys, state, dict(zip(env.agents, batch, strict=True))
        )
        return state, (seen, rewards)

    scan = jax.jit(lambda batches: jax.lax.scan(step, start, batches)[1])
    actions = np.random.default_rng(0).integers(5, size=(50, n_agents, BATCH), dtype=np.int32)
    return len(actions) * BATCH * best_rate(lambda a: jax.block_until_ready(scan(a)), [actions])


def benchmarl_rate(n_agents: int) -> float:
    """Episodes a second of BenchMARL's QMIX on VMAS's spread, with our sizes and updates."""
    import torch
    from benchmarl.algorithms import QmixConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    torch.set_num_threads(1)
    laps: list[float] = []
    task, config = VmasTask.SIMPLE_SPREAD.get_from_yaml(), ExperimentConfig.get_from_yaml()
    task.config |= {"n_agents": n_agents, "max_steps": 25}
    config.off_policy_n_envs_per_worker, config.off_policy_n_optimizer_steps = 32, 16
    config.off_policy_collected_frames_per_batch = config.off_policy_train_batch_size = 32 * 25
    config.off_policy_memory_size, config.max_n_frames = 10_000, 5 * 32 * 25
    config.evaluation, config.create_json, config.loggers = False, False, []
    model = MlpConfig(
        num_cells=[64, 64], layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU
    )
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(task, QmixConfig.get_from_yaml(), model, 0, config)
        experiment._on_batch_collected = lambda batch: laps.append(time.process_time())
        experiment.run()
    return 32 / np.diff(laps).min()


if __name__ == "__main__" and len(sys.argv) > 2:
    print({"jaxmarl": jaxmarl_rate, "benchmarl": benchmarl_rate}[sys.argv[1]](int(sys.argv[2])))
elif __name__ == "__main__":
    rate = {"envpool": envpool_rate, "navix": navix_rate}[sys.argv[1]]
    print(rate(np.random.default_rng(0).integers(7, size=(640, BATCH), dtype=np.int32)))
