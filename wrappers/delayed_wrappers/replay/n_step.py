"""N-step returns."""

from dataclasses import dataclass

from delayed_plugins import ReplayMethod, check_range

MAX_WINDOW = 100_000


@dataclass(eq=False)
class NStep(ReplayMethod):
    """Targets sum n discounted rewards before they bootstrap, or fewer at an episode's tail."""

    n: int = 3

    prioritizes = False

    def __post_init__(self) -> None:
        check_range("n", self.n, 1, MAX_WINDOW)

    @property
    def window(self) -> int:
        return int(self.n)
