"""The papers' own learners, as plugins."""

from delayed_baselines.learners.teams.coma import COMA
from delayed_baselines.learners.teams.qmix import QMIX
from delayed_baselines.learners.teams.sqddpg import SQDDPG

__all__ = ["COMA", "QMIX", "SQDDPG"]
