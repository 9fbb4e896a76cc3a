"""Spread and tag from the multi-agent particle environments, paid at the end."""
