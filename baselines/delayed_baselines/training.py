"""Trains a run into its folder, from the start or from its checkpoint."""

import io
import json
import math
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import set_random_seed

from delayed_baselines import folders, logs
from delayed_baselines.building import (
    env_seed,
    load_agent,
    make_agent,
    make_envs,
)
from delayed_baselines.checkpoints import Checkpoint
from delayed_baselines.config import RunConfig
from delayed_baselines.credit_scoring import score_credit
from delayed_baselines.events import write_events
from delayed_baselines.folders import Status, write_csv, write_json
from delayed_baselines.metrics import LearningCurve, check_score
from delayed_baselines.reward_scale import restore_reward_scale, reward_scale
from delayed_baselines.runs import Run
from delayed_plugins import check_range
from delayed_plugins.files import is_out_of_space, write_atomically
from delayed_plugins.tokens import is_dialogue
from delayed_wrappers.sb3.per_agent import agents_of
from delayed_wrappers.sb3.probe import q_values
from delayed_wrappers.sb3.snapshot import environment_state, restore_snapshot, take_snapshot

# How long a checkpoint waits for a compiled batch's episodes to end, which makes it exact.
PATIENCE_SECONDS = 2.0

StopCheck = Callable[[int], bool]
"""Told the frames so far between rollouts; true asks for a checkpoint and a stop."""


class Trainer:
    """A run's environments, agent and records. Building one finds the settings' mistakes."""

    def __init__(self, config: RunConfig) -> None:
        if config.until_solved and config.solved is None:
            raise ValueError(
                f"{config.env} has no threshold to stop at. Give one with --solved, "
                "or as solved in a sweep's file."
            )
        logs.check_outputs(config)
        check_score(config)
        self.config = config
        set_random_seed(config.seed)  # for environments that draw from a global generator
        self.curve = LearningCurve(make_envs(config, config.n_envs), config)
        self.agent: Any = make_agent(config, self.curve)
        self.curve.probe = lambda: q_values(self.agent)
        self.log = logs.LoggedRows()
        self._resumed_at: list[int] = []
        self._slots = len(agents_of(self.curve)) or 1

    @property
    def frames(self) -> int:
        """A frame is a step of a whole team, of which SB3 counts one for each agent."""
        return self.agent.num_timesteps // self._slots

    def restore(self, checkpoint: Checkpoint) -> None:
        config, records = self.config, checkpoint.records
        self.curve.restore(records["curve"])
        frames = records["curve"]["frames"]
        self.log.rows, self._resumed_at = records["log"], [*records["resumed_at"], frames]
        self.agent = load_agent(config, io.BytesIO(checkpoint.model), self.curve)
        restore_reward_scale(self.agent, records["reward_scale"])
        self.curve.seed(env_seed(config.seed, frames))
        restore_snapshot(checkpoint.snapshot, self.agent, self.curve)

    def learn(self, callback: BaseCallback, progress_bar: bool) -> None:
        agent, log = self.agent, logs.make_logger(self.config, self.log)
        agent.set_logger(log)
        try:
            agent.learn(
                self.config.steps * self._slots - agent.num_timesteps,
                callback,
                progress_bar=progress_bar,
                reset_num_timesteps=not self._resumed_at,
            )
        finally:
            if log.name_to_value:  # the last update's figures
                log.record("time/total_timesteps", agent.num_timesteps)
                log.dump(agent.num_timesteps)
            log.close()

    def save(self, folder: Path, status: Status, with_checkpoint: bool = False) -> None:
        """Bring the folder up to date. The result comes last, and so vouches for the rest."""
        curve, content = self.curve, io.BytesIO()
        result: dict[str, Any] = {
            "status": status,
            "final": curve.latest() | curve.probe(),
            "solved_at": curve.solved_at,
        }
        result |= {"device": str(getattr(self.agent, "device", "")), "resumed_at": self._resumed_at}
        curve_state = curve.state()  # before saving moves the clock on
        self.agent.save(content)
        scale = reward_scale(self.agent)
        if with_checkpoint:
            records = {
                "curve": curve_state,
                "log": self.log.rows,
                "reward_scale": scale,
                "resumed_at": self._resumed_at,
            }
            snapshot = take_snapshot(self.agent, curve)
            Checkpoint(content.getvalue(), snapshot, records).write(folder / folders.CHECKPOINT)
        if scale:
            write_json(folder / folders.REWARD_SCALE, scale)
        write_atomically(folder / folders.MODEL, content.getvalue())
        rows = curve.rows_until(result["final"])
        write_csv(folder / folders.METRICS, rows, first=["frames", "seconds", "episodes"])
        write_csv(folder / folders.PROGRESS, self.log.rows, first=["time/total_timesteps"])
        from delayed_baselines.plots import save_learning_curve  # Matplotlib is slow to import

        save_learning_curve(self.config, rows, folder / "curve.png")
        write_json(folder / folders.RESULT, result)
        # Afterwards, so that a failure or Ctrl-C while scoring leaves the run finished.
        if status == "finished":
            self.add_scores(folder)

    def add_scores(self, folder: Path) -> None:
        """Add to a saved run's result the scores of its replies or its credit, if it has any."""
        scores: dict[str, Any] = {}
        if is_dialogue(self.curve.observation_space):
            from delayed_baselines.dialogue.scoring import dialogue_of, score_replies

            if dialogue_of(self.curve):
                scores["replies"] = score_replies(self.agent, self.curve)
        # A team's compiled batch leaves its dense reward out of `info`, for speed.
        elif (self.curve.tells_truth or agents_of(self.curve)) and (
            credit := score_credit(Run(folder, self.config))
        ):
            scores["credit"] = credit
        if scores:
            write_json(folder / folders.RESULT, folders.read_result(folder) | scores)

    def close(self) -> None:
        self.curve.close()


class Checkpointing(BaseCallback):
    """Saves and stops between rollouts, where no update is half done."""

    def __init__(self, trainer: Trainer, folder: Path, seconds: float, should_stop: StopCheck):
        super().__init__()
        self._trainer, self._folder, self._seconds = trainer, folder, seconds
        self._should_stop, self._is_stopping = should_stop, False
        self._due = time.monotonic() + seconds
        self._saves_environments = bool(environment_state(trainer.curve))

    def _on_step(self) -> bool:
        return self._trainer.curve.should_continue()

    def _on_rollout_start(self) -> None:
        curve, now = self._trainer.curve, time.monotonic()
        if not self._is_stopping and self._should_stop(self._trainer.frames):
            self._is_stopping, self._due = True, min(now, self._due)
        if now < self._due:
            return
        can_wait = self._saves_environments and now < self._due + PATIENCE_SECONDS
        if can_wait and not environment_state(curve):
            return
        status: Status = "interrupted" if self._is_stopping else "unfinished"
        with curve.paused():
            self._trainer.save(self._folder, status, with_checkpoint=True)
            write_events(self._folder)
        if self._is_stopping:
            raise _Stopped
        # Past a second, as with a large replay buffer, saving gets a tenth of the time at most.
        saved = time.monotonic()
        self._due = saved + max(self._seconds, 10 * (saved - now) if saved > now + 1 else 0)


class _Stopped(BaseException):
    """Leaves `learn` from between rollouts, where a callback has no way to ask."""


def train(
    config: RunConfig,
    out: Path | None = None,
    progress_bar: bool = False,
    *,
    resume: bool = False,
    checkpoint_seconds: float = 60,
    should_stop: StopCheck = lambda frames: False,
    pause_at: float = math.inf,
) -> tuple[Path, dict[str, Any]]:
    """Train into the folder `out`, or a new one under runs/; return the folder and the result.

    With `resume`, `out` may hold this run already: if finished it is left, and otherwise it goes
    on from its checkpoint. Ctrl-C or an error still leaves the agent and metrics so far. At
    `pause_at` frames it stops with a checkpoint, and is scored as a finished run is.
    """
    check_range("The time between checkpoints", checkpoint_seconds, 0, 10**9)
    with ExitStack() as stack:
        # All that can be mistyped comes first, so that a mistake leaves no folder.
        trainer = stack.enter_context(closing(Trainer(config)))
        holder = folders.claim(config, out, resume) if out else folders.claim_next(config)
        folder = stack.enter_context(holder)
        if not folders.is_finished(folder):
            _go_to_checkpoint(trainer, folder)
            logs.write_versions(config, folder, trainer.frames)
            callback = Checkpointing(
                trainer, folder, checkpoint_seconds, lambda n: should_stop(n) or n >= pause_at
            )
            _learn_and_save(trainer, folder, callback, progress_bar)
            if trainer.frames >= pause_at and not folders.is_finished(folder):
                trainer.add_scores(folder)
        if folders.tidy_if_finished(folder):
            write_events(folder)
        return folder, folders.read_result(folder)


def _go_to_checkpoint(trainer: Trainer, folder: Path) -> None:
    if (folder / folders.CHECKPOINT).is_file():
        with Checkpoint.opened(folder / folders.CHECKPOINT) as checkpoint:
            trainer.restore(checkpoint)
    elif json.loads((folder / folders.CONFIG).read_bytes())["format"] == 1:
        raise ValueError(
            f"{folder} is in format 1, which has no checkpoint, and starting again would "
            "replace its agent. Choose another --out."
        )


def _learn_and_save(trainer: Trainer, folder: Path, callback: BaseCallback, bar: bool) -> None:
    try:
        trainer.learn(callback, bar)
    except _Stopped:
        pass
    except KeyboardInterrupt:  # perhaps inside an update, so the last checkpoint stays
        trainer.save(folder, "interrupted")
    except Exception as error:
        if not is_out_of_space(error):
            write_atomically(folder / folders.ERROR, traceback.format_exc())
            with suppress(Exception):  # the first error is the one to tell of
                trainer.save(folder, "failed")
        raise
    else:
        trainer.save(folder, "finished")
