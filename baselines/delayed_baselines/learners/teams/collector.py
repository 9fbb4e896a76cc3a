"""Steps a batch of teams, and keeps their episodes as tables on the learner's device."""

import warnings
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from delayed_baselines.learners.teams.batch import Layout
from delayed_baselines.learners.teams.networks import Recollection
from delayed_baselines.learners.teams.policy import TeamPolicy, forgetting
from delayed_wrappers.arrays import stacked
from delayed_wrappers.nets.encoding import encode
from delayed_wrappers.sb3.per_agent import PerAgentVecEnv, team_of
from delayed_wrappers.teams.joint import FINAL
from delayed_wrappers.teams.opponents import OpponentWatch

MAX_EPISODE_STEPS = 20_000


class Collector:
    """`envs` has a slot for each agent. A team's reward is the mean of its agents'."""

    def __init__(
        self, envs: VecEnv, policy: TeamPolicy, layout: Layout, state_space: spaces.Space | None
    ) -> None:
        self.finished: list[Tensor] = []
        self._envs, self._policy, self._layout = envs, policy, layout
        self._team = cast(PerAgentVecEnv, team_of(envs))
        self._state_space, self._has_masks = state_space, self._team.has_masks()
        self._teams = np.arange(envs.num_envs // layout.agents)
        self._lengths = np.zeros_like(self._teams)
        self._returns = np.zeros((len(self._teams), layout.agents))
        self._device = policy.lacking.device
        self._rows = torch.empty(len(self._teams), 2, sum(layout.widths), device=self._device)
        self._recollection: Recollection = ()
        self._opponents = OpponentWatch()

    def step(self, observations: Any, exploration: float) -> dict[str, Any]:
        """One step of every team. Returns it under the names that SB3's callbacks know."""
        masks = self._team.masks() if self._has_masks else None
        seen, forbidden = self._policy.read(observations, masks)
        states = self._states()
        codes, recollection = self._policy.act(seen, forbidden, self._recollection, exploration)
        actions = self._policy.code.decode(codes.cpu().numpy())
        new_obs, rewards, dones, infos = self._envs.step(actions)
        paid = rewards.reshape(self._returns.shape)
        scalars = np.ones((len(paid), 3), np.float32)
        scalars[:, 0] = paid.mean(1)
        self._append(self._row(seen, states, forbidden, codes, scalars))
        self._returns += paid
        if dones.any():
            self._finish(np.flatnonzero(dones[:: self._layout.agents]), infos, recollection)
        self._recollection = forgetting(recollection, dones)
        names = "actions", "new_obs", "rewards", "dones", "infos", "action_masks"
        return dict(zip(names, (actions, new_obs, rewards, dones, infos, masks), strict=True))

    def _states(self) -> Any:
        try:
            return None if self._state_space is None else self._team.state()
        except NotImplementedError as error:
            raise ValueError(
                "The environment has a state_space but no state(). Set global_state=False."
            ) from error

    def _row(
        self, seen: Tensor, states: Any, forbidden: Tensor, codes: Tensor, scalars: Any
    ) -> Tensor:
        scalars = torch.as_tensor(scalars, device=self._device)
        states = encoded_states(self._state_space, states, scalars)
        return self._layout.rows(seen, states, forbidden, codes, scalars)

    def _append(self, row: Tensor) -> None:
        if (longest := self._lengths.max()) == MAX_EPISODE_STEPS:
            raise ValueError(
                f"An episode has passed {MAX_EPISODE_STEPS:,} steps, and only whole ones are "
                "trained on. Give the environment a time limit."
            )
        if longest + 1 == self._rows.shape[1]:  # the last place is for where an episode ends
            self._rows = torch.cat([self._rows, torch.empty_like(self._rows)], 1)
        self._rows[self._teams, self._lengths] = row
        self._lengths += 1

    def _finish(self, teams: np.ndarray, infos: list[dict], recollection: Recollection) -> None:
        count, lengths = self._layout.agents, self._lengths[teams]
        self._rows[teams, lengths] = 0
        if cut := [team for team in teams if infos[team * count].get("TimeLimit.truncated")]:
            slots = (np.array(cut)[:, None] * count + np.arange(count)).ravel()
            own = tuple(part[slots] for part in recollection)
            self._rows[cut, self._lengths[cut]] = self._cut_row([infos[s] for s in slots], own)
        ends = zip(teams.tolist(), (lengths + 1).tolist(), strict=True)
        self.finished += [self._rows[team, :end].clone() for team, end in ends]
        if finding := self._opponents.finding(self._returns[teams]):
            warnings.warn(f"{finding} This learner raises the mean of all rewards.", stacklevel=1)
        self._lengths[teams] = self._returns[teams] = 0

    def _cut_row(self, infos: list[dict], recollection: Recollection) -> Tensor:
        """Where episodes were cut short, and what the agents would do next, to bootstrap from."""
        finals = [info.get(FINAL, {}) for info in infos[:: self._layout.agents]]
        if self._state_space is not None and not all("state" in final for final in finals):
            raise ValueError(
                "A wrapper cut an episode short, which loses its last state. "
                "Shorten episodes in the environment itself, or set global_state=False."
            )
        masks = None
        if all("action_masks" in final for final in finals):
            masks = np.array([final["action_masks"] for final in finals]).reshape(len(infos), -1)
        last = stacked([info["terminal_observation"] for info in infos])
        seen, forbidden = self._policy.read(last, masks)
        states = stacked([final.get("state") for final in finals])
        codes, _ = self._policy.act(seen, forbidden, recollection)
        return self._row(seen, states, forbidden, codes, [[0.0, 0.0, 1.0]] * len(finals))


def encoded_states(space: spaces.Space | None, states: Any, like: Tensor) -> Tensor:
    """A row for each of `like`'s, which is empty if there is no state."""
    return like[:, :0] if space is None else encode(space, states, str(like.device))
