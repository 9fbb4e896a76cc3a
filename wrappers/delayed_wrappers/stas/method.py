"""STAS as a credit method: fits the network on a replay of episodes, and scores with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delayed_plugins import CreditMethod, Episodes, check_range
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.nets.moments import Moments
from delayed_wrappers.nets.replay import EpisodeReplay
from delayed_wrappers.nets.seeding import seeded_torch
from delayed_wrappers.nets.state import restore_training, training_state
from delayed_wrappers.stas import losses
from delayed_wrappers.stas.inputs import Inputs, has_coordinates, tracks_of
from delayed_wrappers.stas.network import ShapleyNetwork
from delayed_wrappers.stas.orders import draw_orders

# Episodes go through the network in parts of about this many activations a layer.
PART_FLOATS = 2**19
MAX_DEFAULT_COALITIONS = 8
# Credit comes out in this many deviations of the return, over the root of an episode's tokens.
OUTPUT_GAIN = 3.0
RANGES = {
    "width": (2, 4096),
    "heads": (1, 64),
    "layers": (1, 64),
    "coalitions": (1, 1000),
    "training_coalitions": (1, 1000),
    "dropout": (0, 0.95),
    "learning_rate": (1e-9, 1),
    "passes": (0.01, 1000),
    "warmup_episodes": (0, 10**8),
}
RANGES |= dict.fromkeys(["coalition_loss", "sparsity", "weight_decay"], (0, 1000))
RANGES |= dict.fromkeys(
    ["batch_episodes", "round_episodes", "replay_episodes", "replay_megabytes"], (1, 10**8)
)


@dataclass(eq=False)
class STAS(CreditMethod):
    """credit(i, t) = the mean over K coalitions C of what agent i adds to C at step t.

    An episode's credit sums to the model's estimate of its return less the mean return so far,
    which is what the empty coalition is worth.
    """

    width: int = 32
    heads: int = 1
    layers: int = 1
    multi_layer: bool = False
    """STAS-ML: every layer attends over time and then over agents."""
    coalitions: int | None = None
    """K. By default one an agent, up to 8. 2 are exact for 2 agents, and 6 for 3."""
    training_coalitions: int | None = 1
    """None is K."""
    outcomes: bool = True
    """A step's inputs include the observation after it."""
    pairs: bool | None = None
    """See `Inputs`. By default, if observations are a vector of signed numbers."""
    coalition_loss: float = 0.1
    sparsity: float = 0.002
    """The L1 penalty on the weights that read the inputs."""
    dropout: float = 0.0
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    passes: float = 4.0
    """Episodes replayed for each new one."""
    batch_episodes: int = 16
    round_episodes: int = 1
    """The model trains once this many new episodes have come."""
    warmup_episodes: int = 16
    """The learner makes no update until this many have ended, and the model has trained."""
    focus: bool = True
    """Half of the replay's draws favour unusual returns, and weights undo that."""
    replay_episodes: int = 20_000
    replay_megabytes: float = 256.0

    causal = True
    for_teams = True
    max_length = 4096  # attention's time is quadratic in it

    def __post_init__(self) -> None:
        setting = self.setting
        self._n_agents = n_agents = setting.n_agents or 1
        if self.coalitions is None:
            self.coalitions = min(n_agents, MAX_DEFAULT_COALITIONS)
        if self.pairs is None:
            self.pairs = has_coordinates(setting.observation_space)
        for name, bounds in RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_range(name, value, *bounds)
        if self.width % self.heads:
            raise ValueError(f"width must be a multiple of heads ({self.heads}), got {self.width}.")
        self._rng = np.random.default_rng(setting.seed)
        self._inputs = Inputs(setting, self.outcomes, self.pairs)
        self._totals = Moments(2)  # returns, and lengths
        shape = self.width, self.heads, self.layers, self.multi_layer, self.dropout
        with seeded_torch(self._rng):
            self._network = ShapleyNetwork(self._inputs.width, n_agents, *shape).eval()
        self._model = nn.ModuleList([self._inputs, self._totals, self._network]).to(setting.device)
        self._optimizer = torch.optim.Adam(
            self._model.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        self._replay = EpisodeReplay(self.replay_episodes, 0, self.replay_megabytes * 2**20)
        self._seen = self._waiting = 0
        self._owed = 0.0
        # Kept from one fit to the next, so that credit is a function of the episode alone.
        self._orders = draw_orders(self._rng, 1, self.coalitions, n_agents)

    @property
    def is_ready(self) -> bool:
        has_trained = bool(self._optimizer.state)  # which takes two different returns
        return has_trained and self._seen >= self.warmup_episodes

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        tracks = tracks_of(self.setting, episodes)
        for part in self._parts(tracks, 1):
            self._inputs.observe([tracks[index] for index in part])
        totals = torch.as_tensor(np.stack([episodes.returns, episodes.lengths], 1)).to(tracks[0])
        self._totals.add(totals)
        # The return rides in a last column, since the replay holds one table an episode.
        returns = totals[:, :1].repeat_interleave(totals[:, 1].long() + 1, 0)
        rows = torch.cat([torch.cat(tracks).flatten(1), returns], 1)
        surprise = self.focus * (episodes.returns - self._totals.mean[0].item()) ** 2
        self._replay.add(rows, (episodes.lengths + 1).tolist(), surprise[:, None])
        self._seen += len(episodes)
        self._waiting += len(episodes)
        if self._waiting < self.round_episodes or self._totals.variance[0] == 0:
            return {}
        self._owed += self.passes * min(self._waiting, len(self._replay))
        self._waiting = 0
        self._orders = draw_orders(self._rng, *self._orders.shape)
        return self._train()

    @torch.no_grad()
    def credit(self, episodes: Episodes) -> np.ndarray:
        tracks = tracks_of(self.setting, episodes)
        credit = np.zeros((len(episodes.rewards), self._n_agents), np.float32)
        if not self._seen:
            return credit
        orders = torch.as_tensor(self._orders, device=self.setting.device)
        places = orders.argsort()[:, :, None]
        for part in self._parts(tracks, orders.shape[1]):
            marginals = self._marginals([tracks[index] for index in part], orders)
            values = marginals.take_along_dim(places, 3).mean(1) * self._totals.variance[0].sqrt()
            time = np.arange(values.shape[1])
            is_real = time < episodes.lengths[part, None]
            rows = (episodes.starts[part, None] + time)[is_real]
            credit[rows] = values.cpu().numpy()[is_real]
        return credit

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        so_far = self.credit(episode).sum(1).cumsum() + self._totals.mean[0].item()
        return {"mean return + credit so far": so_far}

    def state(self) -> Arrays:
        counts = {"seen": self._seen, "waiting": self._waiting, "owed": self._owed}
        return nest(
            training=training_state(self._model, self._optimizer, self._rng),
            replay=self._replay.state(),
            progress={name: np.array(n) for name, n in counts.items()} | {"orders": self._orders},
        )

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        restore_training(part_of(state, "training"), self._model, self._optimizer, self._rng)
        self._replay.restore(part_of(state, "replay"), self.setting.device)
        progress = part_of(state, "progress")
        self._seen, self._waiting = progress["seen"].item(), progress["waiting"].item()
        self._owed = progress["owed"].item()
        if progress["orders"].shape == self._orders.shape:  # or `load` has changed K
            self._orders = progress["orders"].copy()

    def _train(self) -> dict[str, float]:
        size = min(self.batch_episodes, len(self._replay))
        updates, self._owed = divmod(self._owed, size)
        if not updates:
            return {}
        draws = self._replay.draws(size, 0, self._rng)
        self._network.train()
        with seeded_torch(self._rng, self.setting.device):  # for dropout
            errors = [self._update(*next(draws)) for _ in range(int(updates))]
        self._network.eval()
        return {"loss": torch.stack(errors).mean().item()}

    def _update(self, tables: Sequence[Tensor], weights: Tensor) -> Tensor:
        """One gradient step. Returns the share of the returns' variance left unexplained."""
        tracks = [table[:, :-1].unflatten(1, (self._n_agents, -1)) for table in tables]
        returns = torch.stack([table[0, -1] for table in tables])
        returns = (returns - self._totals.mean[0]) / self._totals.variance[0].sqrt()
        count = self.training_coalitions or self._orders.shape[1]
        orders = draw_orders(self._rng, len(tracks), count, self._n_agents)
        self._optimizer.zero_grad()
        (self.sparsity * self._network.first.weight.abs().sum()).backward()
        unexplained = returns.new_zeros(())
        for part in self._parts(tracks, count):
            own_orders = torch.as_tensor(orders[part], device=self.setting.device)
            marginals = self._marginals([tracks[index] for index in part], own_orders)
            error = losses.team_error(marginals, returns[part])
            loss = error + self.coalition_loss * losses.coalition_error(marginals, returns[part])
            (loss @ weights[part] / len(tracks)).backward()
            unexplained += error.detach() @ weights[part] / len(tracks)
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0, foreach=True)
        self._optimizer.step()
        return unexplained

    def _marginals(self, tracks: Sequence[Tensor], orders: Tensor) -> Tensor:
        """(B, K, T, places) in deviations of the return, and zero at padding."""
        inputs, is_real = self._inputs(tracks)
        gain = OUTPUT_GAIN / (self._n_agents * self._totals.mean[1]).sqrt()
        return self._network(inputs, orders) * (gain * is_real[:, None, :, None])

    def _parts(self, tracks: Sequence[Tensor], orders: int) -> Iterator[np.ndarray]:
        """Indices, longest first, in parts of bounded size that are less than half padding."""
        lengths = np.array([len(track) for track in tracks])
        rest = np.argsort(-lengths, kind="stable")
        step_floats = self._n_agents * max(orders * self.width, self._inputs.width)
        while len(rest):
            longest = lengths[rest[0]]
            alike = np.count_nonzero(2 * lengths[rest] >= longest)
            size = min(alike, max(1, PART_FLOATS // (longest * step_floats)))
            yield rest[:size]
            rest = rest[size:]


@dataclass(eq=False)
class PublishedSTAS(STAS):
    """The paper's inputs and loss, at the sizes and on the schedule that its authors ran on MPE."""

    width: int = 128
    heads: int = 4
    layers: int = 3
    coalitions: int | None = 5
    training_coalitions: int | None = None
    outcomes: bool = False
    pairs: bool | None = False
    coalition_loss: float = 0.0
    sparsity: float = 0.0
    dropout: float = 0.5
    learning_rate: float = 5e-4
    weight_decay: float = 1e-5
    passes: float = 50 * 256 / 820
    batch_episodes: int = 256
    round_episodes: int = 820
    warmup_episodes: int = 4000
    focus: bool = False
    replay_episodes: int = 15_000
    replay_megabytes: float = 4096.0
