"""The frozen types that every other package speaks in."""

from .comparison import Change, Comparison, Part, Verdict
from .finding import Finding, Grade, Location
from .run import PHASES, DeviceTime, Frame, Row, Run, Sample, SlowStep, Span, Steady, Tensors, Timing, Window

__all__ = [
    "PHASES",
    "Change",
    "Comparison",
    "DeviceTime",
    "Finding",
    "Frame",
    "Grade",
    "Location",
    "Part",
    "Row",
    "Run",
    "Sample",
    "SlowStep",
    "Span",
    "Steady",
    "Tensors",
    "Timing",
    "Verdict",
    "Window",
]
