"""Credit methods, and the wrappers that attach them to Stable-Baselines3 agents."""

from delayed_wrappers.sb3.extractors import GridExtractor
from delayed_wrappers.sb3.on_policy import CreditCallback
from delayed_wrappers.sb3.vec_env import make_vec_env
from delayed_wrappers.wrappers import CreditWrapper, TRTWrapper, load, wrap

__all__ = [
    "CreditCallback",
    "CreditWrapper",
    "GridExtractor",
    "TRTWrapper",
    "load",
    "make_vec_env",
    "wrap",
]
