"""Talking to any agent of `Dialogue-v0`, and scoring its replies."""

from delayed_baselines.dialogue.decoding import reply
from delayed_baselines.dialogue.scoring import score_replies

__all__ = ["reply", "score_replies"]
