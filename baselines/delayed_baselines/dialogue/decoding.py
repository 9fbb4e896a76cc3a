"""Whole replies from an encoder-decoder or an SB3 agent, by greedy or beam search."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy

from delayed_baselines.learners.seq2seq.agent import Seq2SeqAgent
from delayed_baselines.learners.seq2seq.policy import Head
from delayed_plugins import check_range
from delayed_plugins.tokens import EMPTY, END, UNKNOWN, Tokens, is_dialogue, without_end

SOURCES_AT_ONCE = 1024
MAX_BEAM = 1000
NextScores = Callable[[np.ndarray], np.ndarray]
"""(B, length) replies so far -> (B, words)."""


def reply(agent: Any, line: str, beam: int = 1) -> str:
    """The agent's answer to `line`: the greedy one, or the best that `beam` hypotheses find."""
    from delayed_envs.dialogue.moses import detokenize  # sacremoses is slow to import

    check_range("beam", beam, 1, MAX_BEAM)
    if not is_dialogue(agent.observation_space):
        raise ValueError(f"This agent writes no replies: it observes {agent.observation_space}.")
    source, space = read(line, agent.observation_space["source"])[0], _reply_space(agent)
    tokens = (
        greedy_replies(agent, source[None])[0] if beam == 1 else beam_reply(agent, source, beam)
    )
    return detokenize(space.text(tokens))


def read(line: str, space: Tokens) -> tuple[np.ndarray, list[str]]:
    """A typed line as a row of `space`, and its tokens that are unknown in any letter case."""
    from delayed_envs.dialogue.moses import tokenize

    if not isinstance(line, str):
        raise TypeError(f"Give one line of text, not a {type(line).__name__}.")
    tokens = tokenize(line)
    if not 0 < len(tokens) <= space.length:
        raise ValueError(
            f"A line must have 1 to {space.length} tokens, and this has {len(tokens)}."
        )
    exact = {word: index for index, word in enumerate(space.words)}
    commonest = {word.casefold(): index for word, index in reversed(exact.items())}
    ids = [exact.get(token, commonest.get(token.casefold(), UNKNOWN)) for token in tokens]
    unknown = [token for token, index in zip(tokens, ids, strict=True) if index == UNKNOWN]
    return np.array(ids + [EMPTY] * (space.length - len(ids)), np.int32), unknown


def greedy_replies(agent: Any, sources: np.ndarray, head: Head | None = None) -> np.ndarray:
    """(B, length) the tokens of each source's reply, without `END`."""
    parts = np.array_split(sources, -(-len(sources) // SOURCES_AT_ONCE))
    if isinstance(agent, Seq2SeqAgent):
        return without_end(np.concatenate([agent.write(part, head) for part in parts]))
    return without_end(np.concatenate([_predicted(agent, part) for part in parts]))


def beam_reply(agent: Any, source: np.ndarray, width: int) -> np.ndarray:
    """(length,) the tokens of one source's reply, without `END`."""
    return without_end(beam_search(*_next_scores(agent, source), _reply_space(agent).length, width))


def beam_search(next_scores: NextScores, adds_up: bool, length: int, width: int) -> np.ndarray:
    """The best reply that `width` hypotheses reach.

    Log-probabilities add up along a reply. Q-values each estimate the whole reply's reward, and the
    lowest counts: no token can win back what an earlier one lost, and after a poor one the
    estimates are of states that training never saw.
    """
    live, totals = np.full((1, length), EMPTY, np.int32), np.array([0 if adds_up else np.inf])
    best, best_total = live[0], -np.inf
    for step in range(length):
        own = next_scores(live)
        scores = (np.add if adds_up else np.minimum)(totals[:, None], own)
        chosen = np.lexsort((-own.ravel(), -scores.ravel()))[:width]
        parents, tokens = np.unravel_index(chosen, scores.shape)
        live, totals = live[parents], scores[parents, tokens]
        live[:, step] = tokens
        has_ended = (tokens == END) | (step == length - 1)
        if has_ended.any() and totals[first := has_ended.argmax()] > best_total:
            best, best_total = live[first], totals[first]
        live, totals, width = live[~has_ended], totals[~has_ended], width - has_ended.sum()
        if not len(live):
            break
    return best


def _reply_space(agent: Any) -> Tokens:
    return agent.observation_space["reply"]


def _predicted(agent: Any, sources: np.ndarray) -> np.ndarray:
    replies, state = np.full((len(sources), _reply_space(agent).length), EMPTY, np.int32), None
    for step in range(replies.shape[1]):
        starts = np.full(len(sources), step == 0)
        seen = {"source": sources, "reply": replies}
        replies[:, step], state = agent.predict(seen, state, starts, deterministic=True)
        if (replies == END).any(1).all():
            break
    return replies


def _next_scores(agent: Any, source: np.ndarray) -> tuple[NextScores, bool]:
    """The scores, and whether they are log-probabilities."""
    policy = agent.policy
    is_own, has_values = isinstance(agent, Seq2SeqAgent), hasattr(policy, "q_net")
    is_actor = isinstance(policy, ActorCriticPolicy) and not hasattr(policy, "lstm_actor")
    if not (is_own or has_values or is_actor):
        raise ValueError(f"Beam search cannot read a {type(policy).__name__}. Leave out beam.")

    @torch.no_grad()
    def next_scores(replies: np.ndarray) -> np.ndarray:
        sources = np.tile(source, (len(replies), 1))
        if is_own:
            return policy.next_scores(sources, replies, agent.heads[0]).cpu().numpy()
        seen = policy.obs_to_tensor({"source": sources, "reply": replies})[0]
        if has_values:
            return policy.q_net(seen).cpu().numpy()
        return policy.get_distribution(seen).distribution.logits.cpu().numpy()

    return next_scores, agent.heads[0] == "supervised" if is_own else is_actor
