"""Read the records of what holds memory."""

from ...model.memory import Census, Held
from .fields import Json, amount, count


def as_census(record: Json) -> Census:
    held = tuple(map(as_held, record["held"]))
    return Census(count(record["step"]), count(record["steps"]), amount(record["grown_bytes"]), held)


def as_held(record: Json) -> Held:
    return Held(
        path=str(record["path"]),
        name=str(record["name"]),
        file=str(record["file"]),
        scope=str(record["scope"]),
        is_attribute=bool(record["is_attribute"]),
        in_dataset=bool(record["in_dataset"]),
        kind=str(record["kind"]),
        length=count(record["length"]),
        before=count(record["before"]),
        item=str(record["item"]),
        item_bytes=amount(record["item_bytes"]),
        with_graph=bool(record["with_graph"]),
        on_device=bool(record["on_device"]),
        most=None if record["most"] is None else count(record["most"]),
    )
