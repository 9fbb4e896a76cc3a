"""Notices a time limit that ends episodes before they pay."""

import gymnasium as gym


class CutWatch:
    """An environment cannot see the wrappers around it, but their limit cuts at one step twice."""

    def __init__(self, advice: str) -> None:
        self._advice, self._last = advice, 0

    def on_reset(self, unpaid_steps: int) -> None:
        if unpaid_steps > 1 and unpaid_steps == self._last:
            gym.logger.warn(
                f"Episodes are being reset after {unpaid_steps} steps with their reward unpaid. "
                + self._advice
            )
        self._last = unpaid_steps
