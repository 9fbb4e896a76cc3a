"""Torch building blocks for credit models."""
