"""The loop reads many values back from an accelerator, and each read makes the host wait for it.

The probe counts `.item()`, `.tolist()`, `.cpu()` and `.numpy()` by line during one early step. One or two reads mostly
wait for work that has to be done anyway, so the rule needs eight in a step. Whether the device then sits idle is not
measured.
"""

from collections.abc import Iterator

from ...model import Location
from ...model.units import counted
from ..rule import Claim, Evidence, Rule, Turn

_MANY_READS = 8


def check(evidence: Evidence) -> Iterator[Claim]:
    reads = {
        (file, line): calls for file, line, device, calls in evidence.run.signs.get("readbacks", ()) if device != "cpu"
    }
    if sum(reads.values()) >= _MANY_READS:
        busiest = max(reads, key=reads.__getitem__)
        yield Claim(
            "The loop keeps reading values back from the device",
            f"One step made {counted(sum(reads.values()), 'read')}, {reads[busiest]:,} of them on this line.",
            "Keep the values on the device, and read them together, on the steps that you log.",
            evidence.code.locate(Location(*busiest)),
            evidence.where(lambda piece: (frame := piece.own_frame) and (frame.file, frame.line) in reads),
            part=0.5,
            unpriced=True,
        )


RULE = Rule("host-sync", Turn.SETTING, check)
