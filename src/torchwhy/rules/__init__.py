"""Name the causes. Each file in `causes` is one rule; `engine` runs them."""

from .engine import diagnose

__all__ = ["diagnose"]
