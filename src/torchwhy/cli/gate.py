"""What `diff` and `race` share: printing a comparison, and failing on a regression."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import TorchwhyError
from .output import complain, show

if TYPE_CHECKING:
    from ..model import Comparison


def _as_share(_context: click.Context, _option: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    try:
        share = float(value.removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    # A bare 0.1 could mean 10% or 0.1%.
    if not value.endswith("%") or not 0 <= share < math.inf:
        raise click.BadParameter(f"{value!r} is not a percentage such as 10%.")
    return share


limit_option = click.option(
    "--fail-over", "limit", callback=_as_share, metavar="N%", help="Exit 1 if NEW is slower by more than this."
)
all_option = click.option("--all", "everything", is_flag=True, help="List every function, line and setting.")


def conclude(
    comparison: "Comparison", form: str, file: Path | None, everything: bool, limit: float | None, hint: str
) -> None:
    from ..report import formats

    show(formats.render(comparison, form, formats.ALL_TABLES if everything else (), hint), file)
    if limit is not None and _is_regression(comparison, limit):
        sys.exit(1)


def _is_regression(comparison: "Comparison", limit: float) -> bool:
    for label, run in (("BASE", comparison.base), ("NEW", comparison.new)):
        if run.exit_status or run.failure or not run.complete:
            raise TorchwhyError(f"{label} ({run.name}) did not run to its end, so --fail-over cannot judge it.")
    # A larger batch makes a longer step without making training slower.
    scale, unit = 1.0, "step"
    if (sample := comparison.per_sample) and sample.base_s and sample.new_s and not comparison.comparable:
        scale, unit = (sample.new_s / sample.base_s) / (comparison.new_step_s / comparison.base_step_s), "sample"
    ratio = comparison.ratio * scale
    lowest = comparison.interval[0] * scale if comparison.interval else ratio / (comparison.noise or 1.0)
    if ratio <= 1 + limit:
        if comparison.comparable and (comparison.overall_ratio or 0.0) > max(1 + limit, 1.15 * ratio):
            complain("NEW has lost time in validation or between epochs, which --fail-over does not judge.")
        return False
    over = f"NEW takes {ratio - 1:.0%} longer a {unit}, over the limit of {limit * 100:g}%"
    complain(f"{over}." if lowest > 1 else f"{over}, but that is within the noise, so it passes.")
    return lowest > 1
