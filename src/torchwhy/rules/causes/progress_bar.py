"""The progress bar redraws on every short step.

The rule uses the timed calls of Lightning's bars and of tqdm, and samples inside rich. On an accelerator, time that
may be the bar waiting for a value from the device is left out, and so is what it asks of a logger.
"""

from ...analysis.ledger import Slice, longest_group
from ...model.callers import left_to, library_calling
from ...model.fix import EditSource, Fix, Option, SetOption
from ...model.units import duration
from ...probe.schema import Phase, SpanKind, SpanName
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_TRIALS = (Option("progress_bar", False),)
_WORDS = {
    "text": "Update its text less often, or pass refresh=False to set_postfix and set_description.",
    "values": "Call set_postfix less often, and give it plain numbers.",
    "tqdm": "Give tqdm a longer mininterval, and leave the redrawing to it.",
    "rich": "Give Progress a lower refresh_per_second, and leave the redrawing to it.",
}


def _bar(piece: Slice) -> str | None:
    """Its name, if this time is a bar's own. A callback may also log, or run a whole fit as a search does."""
    path = list(piece.span.path())
    if any(span.name.startswith(SpanKind.LOGGER) for span in path) or piece.passes_through("logging/", "loguru/"):
        return None
    if any(frame.function == "get_standard_metrics" for frame in piece.stack):  # Which asks loggers for a version.
        return None
    span = path[1] if piece.span.name == SpanName.TQDM and path[1:] else piece.span
    if span.phase == Phase.LOGGING and span.name.startswith(SpanKind.CALLBACK):
        return span.callback
    if piece.span.name == SpanName.TQDM:
        return "tqdm"
    return "rich" if piece.passes_through("rich/progress.py", "rich/live.py") else None


def _kind(piece: Slice) -> str:
    """What tqdm was asked to do."""
    called = {frame.function.rpartition(".")[2] for frame in piece.stack if frame.module.startswith("tqdm/")}
    if called & {"set_postfix", "set_postfix_str", "set_description", "set_description_str"}:
        return "text" if "refresh" in called else "values"
    return "tqdm"


def check(evidence: Evidence) -> Claims:
    pieces = evidence.on_host(evidence.where(_bar))
    bar = longest_group(pieces, _bar)
    if bar is None:
        return
    line = evidence.own_line(pieces)
    fix: Fix = SetOption("progress_bar", False, "Redraw it less often, or turn it off.", trials=_TRIALS)
    if bar in _WORDS:
        words = _WORDS[longest_group(pieces, _kind) or bar] if bar == "tqdm" else _WORDS[bar]
        # A Trainer's options do not reach a bar of the script's own.
        fix = EditSource(words, trials=_TRIALS) if line else SetOption.provable("progress_bar", False, words)
        fix = left_to(library_calling(pieces, "tqdm/", "rich/"), "turn the bar off", fix)
    text = f"{bar} takes {duration(evidence.step_s(pieces))} a step."
    yield Claim("The progress bar redraws too often", text, fix, line, pieces)


def check_phase(table: Table) -> Charges:
    bar = table.progress_bar()
    if bar and not bar.waits_for_device:
        doubt = "" if table.on_cpu else " On a GPU that includes a wait for the values that it shows."
        title = "The progress bar takes much of each step"
        text = f"It takes {duration(bar.batch_s)} a batch, mostly in {bar.hook}.{doubt}"
        fix = "Pass TQDMProgressBar(refresh_rate=50) as a callback, or enable_progress_bar=False."
        yield Charge(title, text, fix, table.grade(stalls_device=False), bar.costs, least_share=0.1)


RULE = Rule("progress-bar", Turn.PHASE, check, least_share=0.12, sampled=False, tables={TableTurn.PHASE: check_phase})
