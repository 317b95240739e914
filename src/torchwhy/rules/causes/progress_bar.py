"""The progress bar redraws on every short step.

The rule uses the timed calls of Lightning's bars and of tqdm, and samples inside rich. On an accelerator, time that
may be the bar waiting for a value from the device is left out.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice
from ...model.units import duration
from ..rule import Claim, Evidence, Rule, Turn


def _is_bar(piece: Slice) -> bool:
    if piece.span.phase == "logging" and (piece.span.callback or piece.span.name == "tqdm"):
        return not any(span.name.startswith("[Logger]") for span in piece.span.path())
    return piece.passes_through("rich/progress.py", "rich/live.py")


def check(evidence: Evidence) -> Iterator[Claim]:
    pieces = evidence.on_host(evidence.where(_is_bar))
    location, bar = evidence.own_line(pieces), evidence.run.settings.get("trainer.progress_bar", "off")
    fix = "Update its text less often, or pass refresh=False to set_postfix and set_description."
    if bar != "off":
        made = evidence.code.argument(evidence.code.only_call_of(str(bar)), "refresh_rate")
        location = location or made or evidence.trainer_argument("enable_progress_bar", "callbacks")
        fix = "Redraw it less often, as with callbacks=[TQDMProgressBar(refresh_rate=50)], or turn it off."
    text = f"{'tqdm' if bar == 'off' else bar} takes {duration(evidence.step_s(pieces))} of a short step."
    yield Claim("The progress bar redraws too often", text, fix, location, pieces, changes=("progress_bar=False",))


RULE = Rule("progress-bar", Turn.PHASE, check, least_share=0.12, sampled=False)
