"""Tasks whose reward comes late. Importing this package registers their Gymnasium ids."""

from delayed_envs.core.registration import register_plugins
from delayed_envs.core.task import Task
from delayed_envs.core.threads import set_threads
from delayed_envs.delay_reward import DelayReward, VectorDelayReward

__all__ = ["DelayReward", "Task", "VectorDelayReward", "set_threads"]

register_plugins()
