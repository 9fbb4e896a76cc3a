"""What TRT adds to the time of a frame, at the presets and on long episodes."""

from dataclasses import replace
from statistics import median

import tyro

from delayed_baselines.presets import configure
from trials import until_solved

TASKS = [
    ("KeyGifts-v0", {}),
    ("KeyGiftsSealed-v0", {"delay": 100, "gift_reward": (0, 10)}),
    ("KeyGiftsSealed-v0", {"delay": 1900, "gift_reward": (0, 10)}),
]


def main(frames: int = 100_000, repeats: int = 3) -> None:
    """Print median microseconds of CPU time a frame: the same PPO, wrapped and not, in turns."""
    print("| Task | Plain | With TRT | Added |")
    for env, options in TASKS:
        config = replace(configure(env, steps=frames, env_kwargs=options), solved=None)
        costs: dict[str, list[float]] = {"none": [], "trt": []}
        for seed in range(repeats):
            for method, found in costs.items():
                result = until_solved(replace(config, method=method, seed=seed))
                found.append(1e6 * result["seconds"] / result["frames"])
        plain, wrapped = map(median, costs.values())
        print(f"| {env} {options} | {plain:.0f} | {wrapped:.0f} | {wrapped / plain - 1:.0%} |")


if __name__ == "__main__":
    tyro.cli(main)
