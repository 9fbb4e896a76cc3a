"""Dialogue at the terminal: type lines to an agent, or answer the task's lines yourself."""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from delayed_baselines.dialogue.decoding import read, reply
from delayed_plugins.tokens import EMPTY, END, Tokens


def chat(agent: Any, beam: int) -> None:
    """Answer each line of standard input. Only the replies go to standard output."""
    space = agent.observation_space["source"]
    reply(agent, space.words[-1], beam)  # a bad `beam` is refused before anybody types
    _tell("Type a line and press Enter. Ctrl-D ends.", if_typing=True)
    for line in _lines():
        print(reply(agent, line, beam) if _tokens(line, space) else "", flush=True)


def answer(env: gym.Env, seed: int) -> dict[str, float] | None:
    """One episode of typing a reply. None if the input ends first."""
    spaces: Any = env.observation_space
    print(f"Source:    {spaces['source'].text(env.reset(seed=seed)[0]['source'])}")
    typed = (_tokens(line, spaces["reply"]) for line in _lines())
    if (tokens := next(filter(None, typed), None)) is None:
        return None
    total = length = 0.0
    for token in [*tokens, END]:
        _, reward, terminated, truncated, info = env.step(token)
        total, length = total + float(reward), length + 1
        if terminated or truncated:
            break
    print(f"Reference: {info.get('reference', '')}")
    return {"return": total, "length": length}


def _lines() -> Iterator[str]:
    while True:
        _tell("> ", if_typing=True, end="")
        if not (line := sys.stdin.readline()):
            return
        yield line


def _tokens(line: str, space: Tokens) -> list[int]:
    """Empty if the line cannot be read, which the person is told."""
    try:
        row, unknown = read(line, space)
    except ValueError as error:
        _tell(str(error))
        return []
    if unknown:
        _tell(f"Not in the vocabulary: {' '.join(unknown)}")
    return row[row != EMPTY].tolist()


def _tell(text: str, if_typing: bool = False, end: str = "\n") -> None:
    if sys.stdin.isatty() or not if_typing:
        print(text, end=end, file=sys.stderr, flush=True)
