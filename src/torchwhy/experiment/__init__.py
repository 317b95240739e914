"""Run commands repeatedly, in an order that lets their times be judged, and with the user's files guarded."""

from .job import Job, cautions, job_of
from .measure import expected_s
from .prove import prove
from .race import race, resolve_line
from .settings import Idea, ideas_for
from .store import ProofFile

__all__ = [
    "Idea",
    "Job",
    "ProofFile",
    "cautions",
    "expected_s",
    "ideas_for",
    "job_of",
    "prove",
    "race",
    "resolve_line",
]
