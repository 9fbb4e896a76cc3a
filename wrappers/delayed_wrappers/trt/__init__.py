"""Temporal reward transport: our forecast model, and the published attention model."""

from typing import Any, Literal

from delayed_plugins import CreditMethod, Setting, check_options
from delayed_wrappers.trt.attention import AttentionTRT
from delayed_wrappers.trt.forecast import ForecastTRT

__all__ = ["AttentionTRT", "ForecastTRT", "trt"]


def trt(
    setting: Setting,
    model: Literal["forecast", "classifier", "regression"] = "forecast",
    **options: Any,
) -> CreditMethod:
    """The `trt` plugin. The other options are the chosen model's."""
    if model == "forecast":
        check_options(ForecastTRT, options, "trt (model=forecast)")
        return ForecastTRT(setting, **options)
    check_options(AttentionTRT, options, f"trt (model={model})")
    return AttentionTRT(setting, model=model, **options)
