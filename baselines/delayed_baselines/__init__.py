"""Presets, runs and the command line."""
