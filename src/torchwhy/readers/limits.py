"""How much input is read before it is refused. docs/other-profilers.md states these."""

MB = 1_000_000

TEXT_BYTES = 128 * MB
TRACE_BYTES = 8000 * MB
# Also the most for one event of a trace.
LINE_LENGTH = 16 * MB
# Real traces shrink about 35 times.
UNZIPPED_RATIO = 500
PROF_NESTING = 8
TRACE_THREADS = 10_000
# A year. Beyond it a figure is damage, and sums could overflow.
SECONDS = 3.2e7


class Refused(Exception):
    """The input cannot be read. The message ends a sentence that starts with the input's name."""
