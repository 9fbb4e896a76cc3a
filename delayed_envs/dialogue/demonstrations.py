"""A corpus's pairs as whole episodes, for learners to imitate or to keep in a replay."""

import numpy as np

from delayed_envs.dialogue.corpus import Pairs
from delayed_envs.dialogue.rewards import BatchReward
from delayed_plugins.tokens import EMPTY, END, Demonstrations, lengths_of

MAX_REFERENCES = 256
ROWS_AT_ONCE = 2048


def demonstrations(pairs: Pairs, score: BatchReward | None) -> Demonstrations:
    said = np.pad(pairs.references, ((0, 0), (0, 1)), constant_values=EMPTY)
    rewards = _expected_rewards(pairs, said, score) if score else np.zeros(len(pairs))
    said[np.arange(len(said)), lengths_of(said)] = END
    return Demonstrations(pairs.sources, said, rewards.astype(np.float32))


def _expected_rewards(pairs: Pairs, replies: np.ndarray, score: BatchReward) -> np.ndarray:
    """(N,) what each pair's reply earns on average, over the references of its source.

    An agent cannot see which of them was drawn. Scored against its own alone, every answer ever
    given to "What?" would look perfect.
    """
    places = pairs.by_source[1]
    order, counts = places.argsort(kind="stable"), np.bincount(places)
    starts, means = counts.cumsum() - counts, []
    for rows in np.array_split(np.arange(len(pairs)), 1 + len(pairs) // ROWS_AT_ONCE):
        sizes = counts[places[rows]].clip(max=MAX_REFERENCES)
        firsts, owners = sizes.cumsum() - sizes, rows.repeat(sizes)
        turns, groups = np.arange(len(owners)) - firsts.repeat(sizes), places[owners]
        others = order[starts[groups] + turns * counts[groups] // sizes.repeat(sizes)]
        scores = score(pairs.sources[owners], replies[owners], pairs.references[others])
        means.append(np.add.reduceat(scores, firsts) / sizes)
    return np.concatenate(means)
