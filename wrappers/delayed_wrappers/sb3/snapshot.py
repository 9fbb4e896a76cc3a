"""What training needs to go on, beyond an agent's zip, as arrays that need no pickle."""

import json
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.sb3.independent.team import learners_of
from delayed_wrappers.sb3.per_agent import team_of
from delayed_wrappers.sb3.vec_env import BatchVecEnv


def take_snapshot(agent: Any, envs: Any) -> Arrays:
    """The random generators, any replay buffer, and the environments if they can be saved."""
    return nest(
        random=_generators(getattr(agent, "device", "cpu")),
        envs=environment_state(envs),
        **{name: _replay(buffer) for name, buffer in _buffers(agent).items()},
    )


def environment_state(envs: Any) -> Arrays:
    """Empty except for a compiled batch between episodes."""
    return envs.unwrapped.snapshot() if isinstance(envs.unwrapped, BatchVecEnv) else {}


def restore_snapshot(snapshot: Mapping[str, np.ndarray], agent: Any, envs: Any) -> None:
    """Put `snapshot` into a loaded agent. Without environments in it, `learn` resets `envs`."""
    _restore_generators(part_of(snapshot, "random"), getattr(agent, "device", "cpu"))
    for name, buffer in _buffers(agent).items():
        if replay := part_of(snapshot, name):
            _restore_replay(replay, buffer)
    if state := part_of(snapshot, "envs"):
        seen = envs.unwrapped.restore(state)
        team = team_of(getattr(agent, "env", None))
        seen = team.by_slot(seen) if team else seen
        stage = getattr(agent, "stage", None)
        for learner, own in zip(
            learners_of(agent), stage.split(seen) if stage else [seen], strict=True
        ):
            learner._last_obs = own


def _buffers(agent: Any) -> dict[str, Any]:
    """Each learner's replay, under "replay", "replay1" and so on."""
    buffers = (getattr(learner, "replay_buffer", None) for learner in learners_of(agent))
    return {f"replay{index or ''}": buffer for index, buffer in enumerate(buffers)}


def _generators(device: Any) -> Arrays:
    plain = json.dumps([random.getstate(), np.random.get_state()], default=np.ndarray.tolist)
    state = {"plain": np.frombuffer(plain.encode(), np.uint8), "torch": torch.get_rng_state()}
    if str(device).startswith("cuda"):
        state["cuda"] = torch.cuda.get_rng_state(device)
    return {name: np.asarray(value) for name, value in state.items()}


def _restore_generators(state: Mapping[str, np.ndarray], device: Any) -> None:
    (version, words, gaussian), numpy_state = json.loads(state["plain"].tobytes())
    random.setstate((version, tuple(words), gaussian))
    np.random.set_state(tuple(numpy_state))
    torch.set_rng_state(torch.tensor(state["torch"]))
    if "cuda" in state and str(device).startswith("cuda"):
        torch.cuda.set_rng_state(torch.tensor(state["cuda"]), device)


def _columns(buffer: Any) -> Arrays:
    dicts = {name: value for name, value in vars(buffer).items() if isinstance(value, dict)}
    members = vars(buffer) | nest(**dicts)
    return {name: value for name, value in members.items() if isinstance(value, np.ndarray)}


def _replay(buffer: Any) -> Arrays:
    if buffer is None:
        return {}
    if hasattr(buffer, "restore"):  # one of ours
        return buffer.state()
    size = buffer.size() + buffer.optimize_memory_usage  # whose last next observation is a row on
    filled = {
        name: column[:size] if len(column) == buffer.buffer_size else column
        for name, column in _columns(buffer).items()
    }
    return filled | {"cursor": np.array([buffer.pos, buffer.full])}


def _restore_replay(state: Mapping[str, np.ndarray], buffer: Any) -> None:
    if hasattr(buffer, "restore"):
        buffer.restore(state)
        return
    for name, column in _columns(buffer).items():
        saved = state[name]
        column[: len(saved)] = saved
    buffer.pos, buffer.full = int(state["cursor"][0]), bool(state["cursor"][1])
    if buffer.handle_timeout_termination:
        # The running episodes end here, and an N-step return must not read on into the next.
        last = buffer.pos - 1
        is_running = buffer.dones[last] == 0
        buffer.dones[last, is_running] = buffer.timeouts[last, is_running] = 1
    elif buffer.optimize_memory_usage:
        buffer.dones[buffer.pos - 1] = 1  # as SB3 does: a reset will overwrite its next observation
