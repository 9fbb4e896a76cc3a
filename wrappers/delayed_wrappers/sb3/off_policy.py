"""The off-policy adapter: makes an SB3 learner sample by a stack of methods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from delayed_plugins import CreditMethod
from delayed_plugins.files import with_suffix
from delayed_wrappers import checked
from delayed_wrappers.replay.files import SUFFIX, read_replay, write_replay
from delayed_wrappers.replay.relabelling import Relabeller
from delayed_wrappers.replay.ring import Ring
from delayed_wrappers.replay.sampling import Reader
from delayed_wrappers.sb3.attachment import ALREADY_TRAINING
from delayed_wrappers.sb3.layers import Layer, window_of
from delayed_wrappers.sb3.replay_buffer import SharedReplayBuffer
from delayed_wrappers.sb3.replay_storage import SB3_BUFFERS, imported
from delayed_wrappers.sb3.saving import File, Saver


class OffPolicyAdapter:
    """Gives an agent the shared buffer, and hooks the few calls that a buffer cannot see.

    The hooks stay, because SB3's callbacks call the agent directly. Each `learn` begins with
    plain sampling, and `start` then brings in the methods.
    """

    def __init__(self, agent: Any, layers: Sequence[Layer]) -> None:
        _check_buffer(type(agent.replay_buffer))
        _check_observations(agent)
        self.agent, self.layers, self.saver = agent, layers, Saver(agent, layers)
        for layer in layers:
            layer.on_replay = layer.on_replay or _on_replay(layer)
        parts = [layer.on_replay for layer in layers]
        self._readers = [part for part in parts if isinstance(part, Reader)]
        self._relabeller = parts[0] if isinstance(parts[0], Relabeller) else None
        self._has_trained = self._has_waited = False
        self._install()

    def start(self) -> None:
        buffer = self._buffer()
        if buffer.learn_call == self.agent.start_time:
            raise ValueError(ALREADY_TRAINING)
        buffer.learn_call, self._has_trained, self._has_waited = self.agent.start_time, False, False
        self._install()
        self._begin_episodes_if_behind()
        if self._relabeller:
            self._relabeller.has_moved = False

    def stop(self) -> None:
        """The methods stay, so that the buffer can be sampled and saved as it was trained on."""

    def finish(self) -> list[str]:
        """Take in the last episodes; return the ways in which this `learn` was a plain one's."""
        reasons = [
            f"{type(reader.method).__name__} left the sampling as it was: {reason}."
            for reader in self._readers
            if self._has_trained and (reason := reader.method.idle_reason())
        ]
        if relabeller := self._relabeller:
            relabeller.take_finished()
            name = type(relabeller.method).__name__
            if not relabeller.method.is_ready:
                reasons.append(checked.never_ready(relabeller.method))
            elif self._has_waited and not self._has_trained:
                reasons.append(f"The agent made no update: {name} waits for an episode to end.")
            elif not relabeller.has_moved:
                reasons.append(checked.unmoved(relabeller.method))
        return reasons

    def save_replay_buffer(self, path: File) -> None:
        """Write the steps, their episodes' boundaries and their priorities, as plain arrays."""
        with self._own_methods() as buffer:
            write_replay(path, buffer.state())

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Read ours, or the pickle of one of SB3's own buffers. Running episodes are always cut."""
        with self._own_methods() as buffer:
            if _is_sb3_pickle(path):
                buffer.replace(_unpickled(path, buffer.ring))
                return
            with read_replay(path) as state:
                buffer.restore(state)

    @contextmanager
    def _own_methods(self) -> Iterator[SharedReplayBuffer]:
        buffer = self._buffer()
        others = buffer.methods
        buffer.use(window_of(self.layers), self._readers, self._relabeller)
        try:
            yield buffer
        finally:
            buffer.use(*others)

    def _buffer(self) -> SharedReplayBuffer:
        agent = self.agent
        if not isinstance(agent.replay_buffer, SharedReplayBuffer):
            agent.replay_buffer = SharedReplayBuffer(agent, agent.replay_buffer)
        return agent.replay_buffer

    def _install(self) -> None:
        self._buffer().use(window_of(self.layers), self._readers, self._relabeller)
        self.saver.install()
        vars(self.agent).update(
            train=self._train,
            _setup_learn=self._setup_learn,
            save_replay_buffer=self.save_replay_buffer,
            load_replay_buffer=self.load_replay_buffer,
        )

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        agent, buffer = self.agent, self._buffer()
        buffer.use()
        last_obs, saves_memory = agent._last_obs, agent.optimize_memory_usage
        agent.optimize_memory_usage = False  # or SB3 would mark the newest step as terminal
        try:
            result = type(agent)._setup_learn(agent, *args, **kwargs)
        finally:
            agent.optimize_memory_usage = saves_memory
        if agent._last_obs is not last_obs:  # SB3 has reset the environments, and records no end
            buffer.ring.cut()
            buffer.stored_at = agent.num_timesteps
        self._begin_episodes_if_behind()
        return result

    def _begin_episodes_if_behind(self) -> None:
        """After steps that the buffer missed, as when a callback stops a rollout."""
        agent, buffer = self.agent, self._buffer()
        if buffer.stored_at == agent.num_timesteps:
            return
        agent._last_obs, agent._last_episode_starts = agent.env.reset(), np.ones(agent.n_envs, bool)
        if normalizer := agent.get_vec_normalize_env():
            agent._last_original_obs = normalizer.get_original_obs()
        buffer.ring.cut()
        buffer.stored_at = agent.num_timesteps

    def _train(self, *args: Any, **kwargs: Any) -> None:
        agent, buffer = self.agent, self._buffer()
        if (buffer.relabeller and buffer.relabeller.is_warming_up()) or (
            not buffer.can_sample() and len(buffer.ring)
        ):
            self._has_waited = True
            return
        self._has_trained = True
        buffer.train(lambda: type(agent).train(agent, *args, **kwargs))


def _on_replay(layer: Layer) -> Relabeller | Reader | None:
    if isinstance(layer.method, CreditMethod):
        return Relabeller(layer.scorer, layer.max_staleness)
    return Reader(layer.method) if layer.method.prioritizes else None


def _unpickled(path: File, like: Ring) -> Ring:
    saved = load_from_pkl(path)
    if type(saved) not in SB3_BUFFERS:
        raise ValueError(f"{path} holds a {type(saved).__name__}, which a wrapper cannot use.")
    ring = imported(saved)
    if (ring.n_envs, ring.fields) != (like.n_envs, like.fields):
        raise ValueError(f"{path} is from other spaces, or another number of environments.")
    return ring.enlarged(like.capacity)


def _is_sb3_pickle(path: File) -> bool:
    if isinstance(path, str | Path):
        ours = with_suffix(path, SUFFIX)
        is_theirs = ours != Path(path) and any(Path(f"{path}{s}").is_file() for s in ("", ".pkl"))
        if not ours.is_file():
            return is_theirs
        if is_theirs:
            raise ValueError(f"{path} could be {ours} or SB3's file of that name. Give its suffix.")
        with ours.open("rb") as file:
            return _is_sb3_pickle(file)
    start = path.tell()
    first = path.read(1)
    path.seek(start)
    return first == b"\x80"  # pickle's PROTO


def _check_buffer(kind: type) -> None:
    if issubclass(kind, HerReplayBuffer):
        raise ValueError(
            "HER recomputes the rewards of the steps that it relabels, and draws them itself, "
            "so it would discard a method's credit, windows and priorities."
        )
    if kind not in (*SB3_BUFFERS, SharedReplayBuffer):
        raise ValueError(
            f"A wrapper brings its own replay, so the agent's {kind.__name__} would go unused. "
            "Leave out replay_buffer_class."
        )


def _check_observations(agent: Any) -> None:
    normalizer = agent.get_vec_normalize_env()
    if normalizer is None:
        return
    shapes = [
        {key: part.shape for key, part in getattr(space, "spaces", {"": space}).items()}
        for space in (normalizer.observation_space, agent.observation_space)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(
            "Off-policy learners store the observations from inside VecNormalize, which have "
            "another shape than the agent's. Put VecTransposeImage or VecFrameStack inside it."
        )
