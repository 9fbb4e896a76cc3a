"""The contracts that methods and learners meet, and their discovery by name."""

from delayed_plugins.discovery import (
    ENVS,
    LEARNERS,
    METHODS,
    REWARDS,
    TEAMS,
    PluginError,
    PluginGroup,
)
from delayed_plugins.episodes import Episodes, Observations, map_observations
from delayed_plugins.extras import require
from delayed_plugins.learners import Learner
from delayed_plugins.methods import (
    CreditMethod,
    MethodFactory,
    NoCredit,
    PolicyView,
    Setting,
    StepwiseMethod,
)
from delayed_plugins.options import check_options, check_range, unknown_name
from delayed_plugins.replay import ReplayMethod, Steps
from delayed_plugins.stacks import split_options, stack_names
from delayed_plugins.tokens import Tokens

__all__ = [
    "ENVS",
    "LEARNERS",
    "METHODS",
    "REWARDS",
    "TEAMS",
    "CreditMethod",
    "Episodes",
    "Learner",
    "MethodFactory",
    "NoCredit",
    "Observations",
    "PluginError",
    "PluginGroup",
    "PolicyView",
    "ReplayMethod",
    "Setting",
    "Steps",
    "StepwiseMethod",
    "Tokens",
    "check_options",
    "check_range",
    "map_observations",
    "require",
    "split_options",
    "stack_names",
    "unknown_name",
]
