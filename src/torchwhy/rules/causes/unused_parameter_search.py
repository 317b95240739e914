"""DDP's `find_unused_parameters` is on, and no parameter is unused.

The search walks the autograd graph on every step. It is named only for another profiler's report, where the log around
the table has DDP's own warning of it.
"""

from ..rule import Rule, Turn

RULE = Rule("unused-parameter-search", Turn.SETTING)
