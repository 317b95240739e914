"""Read an inspection's record, and turn its totals into figures for one step."""

from collections.abc import Mapping
from typing import Any

from ...model import Frame
from ...model.inspection import Callee, Inspection, Line, Looks, Operator, Padding, Shape, Table, Value
from ...probe.schema import Phase
from .fields import Json, amount, as_frame, count

_LONGEST_STATEMENT = 200


def as_inspection(record: Json, on_device: Mapping[int, Mapping[str, float]]) -> Inspection:
    """`on_device` has a GPU's seconds for each line's number, by phase."""
    frames = [as_frame(frame) for frame in record["frames"]]
    turns, passes = count(record["turns"]), count(record["backward_turns"]) if record["all_operators"] else 0
    if passes == 1 and turns > 1 and _alternates(record["lines"]):
        passes = 0
    lines = tuple(
        _line(line, frames, turns, passes, on_device.get(line.get("number", 0), {})) for line in record["lines"]
    )
    if any(line.parent is not None and line.parent >= at for at, line in enumerate(lines)):
        raise ValueError("a line comes before its parent")
    padding = (_padding(one, len(lines)) for one in record["padding"])
    return Inspection(
        of=str(record["of"]),
        lines=lines,
        whole=turns > 0,
        step=count(record.get("step", 0)),
        padding=tuple(one for one in padding if 0 < one.mean <= one.longest <= one.shape[1]),
        older_s=amount(record["older_s"]) if passes and turns > 1 else 0.0,
        best_rate=amount(record.get("best_rate", 0)) or None,
    )


def _alternates(lines: list[Json]) -> bool:
    """Whether the two steps train different things, as a GAN's may. One backward pass is then not typical."""
    in_first_alone = sum(amount(line.get("nodes", 0)) for line in lines if not line["runs"][1])
    return in_first_alone > sum(amount(line.get("nodes", 0)) for line in lines) / 10


def _padding(record: Json, lines: int) -> Padding:
    line = None if record["site"] is None else range(lines)[count(record["site"])]
    return Padding(_shape(record["shape"]), amount(record["mean"]), count(record["longest"]), line)


def _line(record: Json, frames: list[Frame], turns: int, passes: int, on_device: Mapping[str, float]) -> Line:
    first, second = map(count, record["runs"])
    # An inspection that was cut short has only a part of its second step.
    scale = 0.5 if turns > 1 else first / (first + second) if first + second else 1.0
    backward_scale = 1 / passes if passes else 0.0
    operators = (_operator(one, backward_scale if one["backward"] else scale) for one in record.get("operators", ()))
    wasted: dict[str, Any] = {
        name: amount(record.get(name, 0)) * backward_scale for name in ("zero_s", "unheld_s", "cleared_s")
    }
    # A plain loop's inspection begins inside one backward pass or replay, and ends as the third begins.
    scales = {Phase.BACKWARD: backward_scale, Phase.GRAPH: 1.0}
    return Line(
        stack=(*(frames[count(at)] for at in record["stack"][:-1]), frames[count(record["stack"][-1])]),
        last_line=min(count(record["lines"][1]), frames[record["stack"][-1]].line + _LONGEST_STATEMENT),
        parent=None if record["parent"] is None else count(record["parent"]),
        runs=(first + second) * scale,
        turns=(first + second) / max(1, count(record["entries"])),
        regular=turns < 2 or bool(first) == bool(second),
        seconds=amount(record.get("seconds", 0)) * scale,
        uncounted=bool(record.get("uncounted")),
        trains=bool(record.get("trains")),
        operators=tuple(one for one in operators if one.calls),
        callees=tuple(_callee(one, scale) for one in record.get("callees", ())),
        uses=frozenset(map(str, record.get("uses", ()))),
        looks=_looks(record),
        grown=tuple((_value(before), _value(after)) for before, after in record.get("grown", ())),
        lengths=_shape(record.get("lengths", ()))[:2],
        dtype=str(record.get("dtype", "")),
        builds_unused_graph=bool(turns > 1 and passes) and _is_seldom_run(record),
        abreast=amount(record["abreast"]) if "abreast" in record else None,
        tables=tuple(Table(_shape(shape), count(taken)) for shape, taken in record.get("tables", ()) if shape),
        on_device=tuple((phase, time * scales.get(phase, scale)) for phase, time in on_device.items()),
        **wasted,
    )


def _is_seldom_run(record: Json) -> bool:
    """The nodes that it made are counted in one step, and those that ran in two."""
    return amount(record.get("nodes_run", 0)) < amount(record.get("nodes", 0)) / 5


def _operator(record: Json, scale: float) -> Operator:
    names = ("calls", "seconds", "values", "flops", "product_s", "moved", "moving_s")
    figures: dict[str, Any] = {name: amount(record[name]) * scale for name in names}
    shapes, largest = tuple(map(_shape, record["shapes"])), _shape(record["largest"])
    figures.update({name: bool(record.get(name)) for name in ("shapes_differ", "sparse")})
    name, kernel = str(record["name"]), str(record["kernel"])
    return Operator(name, bool(record["backward"]), shapes=shapes, largest=largest, kernel=kernel, **figures)


def _callee(record: Json, scale: float) -> Callee:
    calls, seconds = amount(record["calls"]) * scale, amount(record["seconds"]) * scale
    return Callee(
        str(record["name"]), bool(record["builds"]), calls, seconds, _looks(record), amount(record["values"]) * scale
    )


def _looks(record: Json) -> Looks:
    inputs, results = (None if record.get(name) is None else count(record[name]) for name in ("inputs", "results"))
    given, gives = (tuple(map(_value, record.get(name, ()))) for name in ("given", "gives"))
    return Looks(count(record.get("looks", 0)), inputs, results, given, gives, bool(record.get("text")))


def _value(record: Any) -> Value:
    name, kind, dtype, shape = record
    return Value(str(name), str(kind), str(dtype), None if shape is None else _shape(shape))


def _shape(record: Any) -> Shape:
    return tuple(map(count, record))
