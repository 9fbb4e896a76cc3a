"""Dialogue on one core: preparing a corpus, scoring beside sacreBLEU, stepping, and training."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tyro
from sacrebleu import BLEU

from delayed_envs.dialogue.corpus import load_corpus
from delayed_envs.dialogue.scores import bleu, rouge_w
from delayed_envs.dialogue.tokenized import CACHE_VARIABLE
from delayed_plugins import Tokens
from delayed_plugins.tokens import END
from peers import best_rate

MIN_COUNTS = (680, 330, 130, 50)
PREPARE = """
import pathlib, re, sys, time
from delayed_envs.dialogue.corpus import load_corpus
start = time.perf_counter()
report = load_corpus(sys.argv[1], int(sys.argv[2])).report
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
print(f"min_count={sys.argv[2]}: {seconds:.2f} s, {peak / 1000:.0f} MB. {report}")
"""


def preparation(corpus: Path) -> None:
    """Each in a new process, and the first with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        for count in (1, 1, *MIN_COUNTS):
            command = [sys.executable, "-c", PREPARE, str(corpus), str(count)]
            subprocess.run(command, check=True, env=os.environ | {CACHE_VARIABLE: cache})


def calls_a_second(call: Callable[[], Any], calls: int) -> float:
    return best_rate(lambda _: call(), np.zeros(calls))


def scoring(corpus: Path) -> None:
    """sacreBLEU gets tokenized text, its fastest case. A third of the replies are exact."""
    prepared, rng = load_corpus(corpus, 50), np.random.default_rng(0)
    space, references = Tokens(prepared.reply_words, 1), prepared.splits["all"].references
    peer = BLEU(tokenize="none", smooth_method="add-k", effective_order=True)
    print("| Batch | sacreBLEU, replies a second | BLEU | ROUGE-W |")
    for size in (1, 32, 256, 10_000):
        theirs, ours = references[rng.integers(len(references), size=(2, size))]
        ours[1::3] = theirs[1::3]
        texts = [(space.text(a), [space.text(b)]) for a, b in zip(ours, theirs, strict=True)]
        slow = best_rate(lambda pair: peer.sentence_score(*pair), texts * (1 + 3000 // size))
        calls = min(20_000, 200_000 // size)
        rates = [size * calls_a_second(partial(f, ours, theirs), calls) for f in (bleu, rouge_w)]
        print(f"| {size} | {slow:,.0f} |", *(f"{r:,.0f} ({r / slow:.0f}x) |" for r in rates))


def stepping(corpus: Path) -> None:
    """Random replies of five actions on average."""
    from delayed_wrappers import make_vec_env

    options: Any = {"corpus": corpus, "min_count": 50}
    rng = np.random.default_rng(0)
    actions = np.where(rng.random((1000, 256)) < 0.2, END, rng.integers(4, 400, (1000, 256)))
    env = gym.make("Dialogue-v0", **options)
    env.reset(seed=0)
    single = best_rate(lambda action: env.step(action)[2] and env.reset(), actions[:40].ravel())
    print(f"gym.make: {single:,.0f} tokens a second")
    for make in (gym.make_vec, lambda *given, **rest: make_vec_env(*given, env_kwargs=rest)):
        envs = make("Dialogue-v0", 256, **options)
        envs.reset()
        print(f"{type(envs).__name__} of 256: {256 * best_rate(envs.step, actions):,.0f}")


def training(corpus: Path, seconds: float = 6) -> None:
    from delayed_baselines.devices import tune_torch
    from delayed_baselines.presets import configure
    from delayed_baselines.training import Trainer

    tune_torch(1)
    for algo in ("supervised", "rainbow", "supervised-published", "rainbow-published"):
        options = {"corpus": str(corpus), "min_count": MIN_COUNTS[0]}
        agent = Trainer(configure("Dialogue-v0", algo, env_kwargs=options)).agent.learn(1)
        start, updates = time.process_time(), agent._n_updates
        while time.process_time() < start + seconds:
            agent.learn(1, reset_num_timesteps=False)
        rate = (agent._n_updates - updates) / (time.process_time() - start)
        print(f"{algo}: {rate:.1f} updates and {rate * agent.batch_size:,.0f} replies a second")


def beams(run: Path) -> None:
    """The mean reward of a run's replies to its training sources, by beam width."""
    from delayed_baselines.dialogue.decoding import beam_reply
    from delayed_baselines.runs import Run
    from delayed_baselines.tasks import task_of

    opened = Run.open(run)
    agent, task = opened.load_alone(), task_of(opened.config)
    distinct, places = task.pairs.by_source
    for width in (1, 3):
        replies = np.array([beam_reply(agent, source, width) for source in distinct])[places]
        rewards = task.score(task.pairs.sources, replies, task.pairs.references)
        print(f"Beam {width}: {rewards.mean():.3f}")


def main(corpus: Path, /, runs: tuple[Path, ...] = ()) -> None:
    """`corpus` is the Cornell zip. For each of `runs`, beam search is scored beside greedy."""
    for measure in (preparation, scoring, stepping, training):
        measure(corpus)
    for run in runs:
        print(run)
        beams(run)


if __name__ == "__main__":
    tyro.cli(main)
