"""The one place that knows the insides of Stable-Baselines3."""
