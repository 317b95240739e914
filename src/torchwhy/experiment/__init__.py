"""Run commands repeatedly, in an order that lets their times be judged."""

from .race import race, resolve_line

__all__ = ["race", "resolve_line"]
