"""The table of dialogue runs' greedy replies: training and held-out scores, side by side."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

Scores = dict[str, dict[str, dict[str, float]]]
"""By policy, score and split."""

AGENT, OTHER_HEAD = "agent", "supervised head"
CONSTANT, BEST_KNOWN = "constant reply", "best known"
TITLES = {"bleu": "BLEU", "rouge_w": "ROUGE-W", "sacrebleu": "sacreBLEU", "reward": "Reward"}
KEY = (
    "Greedy replies are scored on the pairs of each split, as the mean over finished runs ± their "
    "standard deviation. BLEU and ROUGE-W are the rewards' forms; sacreBLEU is the standard one, "
    "out of 100. The best known policy has read each split's references."
)


def table(learners: Iterable[tuple[str, Sequence[Scores]]]) -> tuple[list[str], list[list[str]]]:
    """The header and rows, from each learner's name and runs. All are on one task."""
    policies: dict[str, list[Any]] = {}
    for name, runs in learners:
        for own, label in {AGENT: name, OTHER_HEAD: f"{name}, {OTHER_HEAD}"}.items():
            if found := [run[own] for run in runs if own in run]:
                policies[label], shared = found, runs[0]
    policies |= {name.capitalize(): [shared[name]] for name in (CONSTANT, BEST_KNOWN)}
    columns = [(score, split) for score, splits in shared[AGENT].items() for split in splits]
    rows = [
        [
            label,
            *(
                _cell([run[score][split] for run in runs if score in run], score)
                for score, split in columns
            ),
        ]
        for label, runs in policies.items()
    ]
    return ["Policy", *(f"{TITLES[score]} {split}" for score, split in columns)], rows


def columns(scores: Scores) -> dict[str, float]:
    """One run's scores as cells of a CSV row.

    >>> columns({"agent": {"bleu": {"held-out": 0.4}}, "best known": {"bleu": {"train": 0.7}}})
    {'bleu_held_out': 0.4, 'best_known_bleu_train': 0.7}
    """
    return {
        re.sub("[ -]", "_", f"{policy} {score} {split}".removeprefix(f"{AGENT} ")): value
        for policy, own in scores.items()
        for score, splits in own.items()
        for split, value in splits.items()
    }


def _cell(values: list[float], score: str) -> str:
    digits = 1 if score == "sacrebleu" else 3
    spread = f" ±{stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{fmean(values):.{digits}f}{spread}" if values else ""
