"""The frozen types that every other package speaks in."""

from .finding import Finding, Grade, Location
from .run import PHASES, Frame, Row, Run, Sample, SlowStep, Span, Steady, Tensors, Timing, Window

__all__ = [
    "PHASES",
    "Finding",
    "Frame",
    "Grade",
    "Location",
    "Row",
    "Run",
    "Sample",
    "SlowStep",
    "Span",
    "Steady",
    "Tensors",
    "Timing",
    "Window",
]
