"""Time a refresh of `torchwhy watch` early and late in a long run: python benchmarks/following.py [HOURS]

The run is simulated by overhead_day.py. Its file is then given back a second at a time, at both places in turn.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from torchwhy import readers, rules
from torchwhy.readers.recording.reading import Following
from torchwhy.report import formats

REFRESHES = 120


class Replay:
    def __init__(self, recording: Path, folder: Path, share: float) -> None:
        (file,) = recording.glob("process-*.jsonl")
        self.folder, self.file = shutil.copytree(recording, folder), folder / file.name
        first, *seconds = file.read_bytes().split(b'{"type":"tick"')
        seconds = [b'{"type":"tick"' + second for second in seconds]
        place = int(share * len(seconds)) - REFRESHES - 10
        self.file.write_bytes(first + b"".join(seconds[:place]))
        self.coming, self.reading = iter(seconds[place:]), Following(480)
        self.first_s = self.refresh()

    def refresh(self) -> float:
        with self.file.open("ab") as file:
            file.write(next(self.coming))
        began = time.process_time()
        formats.render_live(rules.diagnose(readers.read_part(self.folder, self.reading)), "")
        return time.process_time() - began


if __name__ == "__main__":
    hours = float(sys.argv[1]) if sys.argv[1:] else 10
    with tempfile.TemporaryDirectory() as scratch:
        day = [sys.executable, Path(__file__).resolve().with_name("overhead_day.py"), "plain", str(hours)]
        subprocess.run(day, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        shares = {"early": 1 / hours, "late": 1.0}
        replays = [Replay(Path(scratch, "recording"), Path(scratch, name), share) for name, share in shares.items()]
        times = [[replay.refresh() for replay in replays] for _ in range(REFRESHES)]
    for hour, replay, column in zip((1, hours), replays, zip(*times, strict=True), strict=True):
        print(f"Hour {hour:g}: {1000 * statistics.median(column):.1f} ms a refresh, {replay.first_s:.2f} s the first")
    print(f"Late over early: {statistics.median(late / early for early, late in times):.2f}")
