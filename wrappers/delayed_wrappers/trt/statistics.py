"""Running statistics that let a forecast learn from few episodes, in any units."""

from collections.abc import Mapping

import numpy as np

# The summed variance left to the features that show no link with the payout.
BACKGROUND_VARIANCE = 0.6
TOP_GAIN, POWER = 3.0, 3
MIN_WITNESSES = 2.5  # (sum of x y)^2 / sum of (x y)^2 is k, where k rows agree equally


class Averages:
    """Named moving averages. A longer array than before extends the old one with zeros."""

    def __init__(self) -> None:
        self.values: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def __bool__(self) -> bool:
        return bool(self.values)

    def update(self, share: float, **batch: np.ndarray | float) -> None:
        """Give `batch` the weight `share`, or all of it if it is the first."""
        for name, value in batch.items():
            new = np.asarray(value, np.float64)
            old = self.values.get(name, new)
            if old.shape != new.shape:
                size = max(len(old), len(new))
                old, new = (np.pad(array, (0, size - len(array))) for array in (old, new))
            self.values[name] = old + min(share, 1) * (new - old)

    def restore(self, values: Mapping[str, np.ndarray]) -> None:
        self.values = dict(values)


def pair_moments(x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """What `correlation` needs, from (n, ...) samples x and (n,) samples y."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    products = {"x": x.mean(0), "y": y.mean(), "xy": y @ x / len(y)}
    return products | {"xx": np.square(x).mean(0), "yy": np.square(y).mean()}


def variance(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Exactly 0 for a constant, where rounding would leave a trace."""
    spread = mean_square - np.square(mean)
    return np.where(spread > 1e-10 * mean_square, spread, 0)


def ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """A quotient that is 0 where the denominator is; an epsilon would tie it to some unit."""
    return np.divide(numerator, denominator, np.zeros(np.shape(denominator)), where=denominator > 0)


def correlation(moments: Averages) -> np.ndarray:
    """Pearson's r of each x with y, and 0 where either is constant."""
    spreads = variance(moments["x"], moments["xx"]) * variance(moments["y"], moments["yy"])
    return ratio(moments["xy"] - moments["x"] * moments["y"], np.sqrt(spreads))


def relevance(correlations: np.ndarray) -> np.ndarray:
    """(D,) a gain for each feature: highest for the best correlated, and a floor for the rest.

    The first few payouts fit many features equally well. This prior for a sparse cause makes the
    network try the likeliest first. The floor falls as features get more numerous.

    >>> relevance(np.array([0.8, -0.4] + [0.0] * 238))[:3]
    array([3.05 , 0.425, 0.05 ])
    """
    strength = np.abs(correlations) ** POWER
    floor = min(1.0, np.sqrt(BACKGROUND_VARIANCE / len(strength)))
    return floor + TOP_GAIN * ratio(strength, np.full_like(strength, strength.max()))


def chance_correlation(columns: int, rows: int) -> float:
    """About the largest correlation that any of so many unrelated columns shows."""
    return float(np.sqrt(2 * np.log(2 * columns) / rows))


def forward_selection(x: np.ndarray, y: np.ndarray, limit: int, rivals: int = 0) -> list[int]:
    """The columns of (n, D) x that explain (n,) y, each adding most to those before it.

    It stops at a correlation that the best of D unrelated columns would reach by chance, or
    the best of `rivals`, if these columns were picked from so many. A correlation that rests
    on one or two rows does not count, since rare things often coincide.

    >>> x = np.random.default_rng(0).normal(size=(50, 20))
    >>> forward_selection(x, 9 * x[:, 7] - x[:, 2], limit=4)
    [7, 2]
    """
    x, y = x - x.mean(0, np.float64), y - y.mean(dtype=np.float64)
    whole_x, whole_y, chosen = np.square(x).sum(0), y @ y, list[int]()
    chance = chance_correlation(max(x.shape[1], rivals), len(y))
    while len(chosen) < limit and y @ y > 1e-10 * whole_y:
        left = np.square(x).sum(0)
        left[left < 1e-3 * whole_x] = 0  # a copy of a chosen column has only rounding left
        agreement = np.abs(y @ x)
        strength = ratio(agreement, np.sqrt(left * (y @ y)))
        strength[agreement**2 < MIN_WITNESSES * (np.square(y) @ np.square(x))] = 0
        if strength[best := int(strength.argmax())] < chance:
            break
        chosen.append(best)
        direction = x[:, best] / np.sqrt(left[best])
        x, y = x - np.outer(direction, direction @ x), y - direction * (direction @ y)
    return chosen
