"""Name the causes. Each file in `causes` is one: its checks read `evidence` and give claims, which `pricing` prices."""

from .catalogue import manual_pages
from .compare import compare, compare_pairs, side
from .engine import diagnose, with_alarms
from .recent import with_change

__all__ = ["compare", "compare_pairs", "diagnose", "manual_pages", "side", "with_alarms", "with_change"]
