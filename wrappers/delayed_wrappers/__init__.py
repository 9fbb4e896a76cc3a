"""Credit and replay methods, and the wrappers that attach them to Stable-Baselines3 agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from delayed_wrappers.contract.checks import check_method as check_method
    from delayed_wrappers.recorded.fitting import assign_credit as assign_credit
    from delayed_wrappers.recorded.fitting import fit_method as fit_method
    from delayed_wrappers.recorded.reading import recorded_episodes as recorded_episodes
    from delayed_wrappers.replay.backprop import RewardBackprop as RewardBackprop
    from delayed_wrappers.replay.buffer import NStepBuffer as NStepBuffer
    from delayed_wrappers.replay.prioritized import Prioritized as Prioritized
    from delayed_wrappers.sb3.callback import CreditCallback as CreditCallback
    from delayed_wrappers.sb3.extractors import DialogueExtractor as DialogueExtractor
    from delayed_wrappers.sb3.extractors import GridExtractor as GridExtractor
    from delayed_wrappers.sb3.independent.team import Independent as Independent
    from delayed_wrappers.sb3.independent.views import agent_views as agent_views
    from delayed_wrappers.sb3.vec_env import make_vec_env as make_vec_env
    from delayed_wrappers.wrappers import *  # noqa: F403

# Each name is imported when it is first used, so that `NStepBuffer` needs neither SB3 nor torch.
_MODULES = {
    "CreditCallback": "sb3.callback",
    "CreditWrapper": "wrappers",
    "DialogueExtractor": "sb3.extractors",
    "GridExtractor": "sb3.extractors",
    "Independent": "sb3.independent.team",
    "NStepBuffer": "replay.buffer",
    "NStepWrapper": "wrappers",
    "Prioritized": "replay.prioritized",
    "PrioritizedWrapper": "wrappers",
    "RewardBackprop": "replay.backprop",
    "RewardBackpropWrapper": "wrappers",
    "STASWrapper": "wrappers",
    "TRTWrapper": "wrappers",
    "agent_views": "sb3.independent.views",
    "assign_credit": "recorded.fitting",
    "check_method": "contract.checks",
    "fit_method": "recorded.fitting",
    "load": "wrappers",
    "make_vec_env": "sb3.vec_env",
    "recorded_episodes": "recorded.reading",
    "wrap": "wrappers",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
