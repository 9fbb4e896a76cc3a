"""The papers' own learners, as plugins."""

from delayed_baselines.learners.seq2seq.learner import Supervised
from delayed_baselines.learners.seq2seq.published import PublishedRainbow, PublishedSupervised
from delayed_baselines.learners.seq2seq.rainbow import Rainbow
from delayed_baselines.learners.teams.coma import COMA
from delayed_baselines.learners.teams.qmix import QMIX
from delayed_baselines.learners.teams.sqddpg import SQDDPG

__all__ = [
    "COMA",
    "QMIX",
    "SQDDPG",
    "PublishedRainbow",
    "PublishedSupervised",
    "Rainbow",
    "Supervised",
]
