"""Logging, saving and validating less often."""

from .by_cause import SCHEDULES

__all__ = ["SCHEDULES"]
