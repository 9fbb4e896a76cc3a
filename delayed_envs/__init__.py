"""Tasks whose reward comes late. Importing this package registers their ids."""

from delayed_envs.core.registration import parallel_env, register_plugins
from delayed_envs.core.task import Task
from delayed_envs.core.team import TeamTask
from delayed_envs.core.threads import set_threads
from delayed_envs.delay_reward import DelayReward, ParallelDelayReward, VectorDelayReward

__all__ = [
    "DelayReward",
    "ParallelDelayReward",
    "Task",
    "TeamTask",
    "VectorDelayReward",
    "parallel_env",
    "set_threads",
]

register_plugins()
