"""Joins the pieces that rollouts cut episodes into."""

from collections import Counter, defaultdict

import numpy as np

from delayed_plugins import Episodes
from delayed_wrappers.checked import check_length


class EpisodeAssembler:
    """Holds each environment's running episode until it ends."""

    def __init__(self, max_length: int) -> None:
        self.max_length = max_length
        self._running: defaultdict[int, list[Episodes]] = defaultdict(list)
        self._lengths: Counter[int] = Counter()

    def add(self, pieces: Episodes, envs: np.ndarray) -> Episodes | None:
        """Take pieces in time order, piece b from `envs[b]`; return the episodes they complete."""
        joined, whole = [], []
        for index, (env, finished) in enumerate(zip(envs.tolist(), pieces.finished, strict=True)):
            self._lengths[env] += int(pieces.lengths[index])
            check_length(self.max_length, self._lengths[env])
            if not finished:
                self._running[env].append(pieces[index])
                continue
            del self._lengths[env]
            if env in self._running:
                joined.append(Episodes.join([*self._running.pop(env), pieces[index]]))
            else:
                whole.append(index)
        if len(whole) == len(pieces):
            return pieces
        if whole:
            joined.append(pieces.select(np.array(whole)))
        return Episodes.concatenate(joined) if joined else None
