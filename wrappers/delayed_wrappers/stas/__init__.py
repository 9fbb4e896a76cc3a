"""Spatial-temporal attention with Shapley values (Chen et al., 2024): credit for each agent."""

from delayed_wrappers.stas.method import STAS, PublishedSTAS

__all__ = ["STAS", "PublishedSTAS"]
