"""Write a synthetic recording of many ranks, for growth.py and the tests.

Each rank has about ten minutes of training: 6,000 steps in 300 windows of 40 spans and 20 samples, and a tick a second.
"""

import json

SOURCE = "loss = model(batch)\nloss.backward()\nupload(batch)\n"
WAIT = "[DDP]reduce gradients"


def write_manifest(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.json").write_text(json.dumps({"format": 1, "name": "train.py", "command": ["train.py"]}))


def write_rank(folder, rank, ranks, extra_s, windows=300, steps_each=20, hooks=36, attempt="1/0", stuck=None):
    """A step has 90 ms of work and 10 ms of communication. `extra_s(rank, step)` is more work, at line 3."""
    spans = [
        ("forward", "forward", None),
        ("backward", "backward", None),
        (WAIT, "backward", 1),
        ("rest", "other", None),
    ]
    spans += [(f"hook {number}", "callbacks", None) for number in range(hooks)]
    started = 1e9 + 3600 * (rank // 8)  # No two hosts agree on the time.
    records = [
        {"type": "header", "format": 1, "pid": 100 + rank % 8, "started": started, "host": f"node{rank // 8}"},
        {"type": "work", "step": 0, "values": {"rank": rank, "world_size": ranks, "device": "cpu", "batch_size": 8}},
        {"type": "signs", "step": 0, "values": {"attempt": attempt}},
        {"type": "source", "file": "/job/train.py", "text": SOURCE},
    ]
    for number, (name, phase, parent) in enumerate(spans):
        records.append({"type": "span", "id": number, "parent": parent, "name": name, "phase": phase, "scope": "step"})
    frame = {"file": "/job/train.py", "module": "train.py", "function": "<module>", "user": True}
    for line in range(3):
        records.append({"type": "frame", "id": line, "line": line + 1, **frame})
        records.append({"type": "stack", "id": line, "frames": [line]})
    at = {"file": "/job/train.py", "function": "<module>", "line": 3 if stuck == "rest" else 2}
    where = {"span": stuck or "backward", "phase": "other" if stuck == "rest" else "backward", "for_s": 42, "at": at}
    for window in range(windows):
        own_s, latest_s = extra_s(rank, window), max(extra_s(other, window) for other in {0, 1, rank, ranks - 1})
        wait_s = 0.01 + latest_s - own_s
        times = [0.03, 0.06, wait_s, own_s, *[1e-6] * hooks]
        samples = [[0, 0, "native", 0.1, 9], [1, 1, "native", 0.1, 9], [3, 2, "blocked", 0.1, 9]]
        records += [
            {
                "type": "window",
                "steps": steps_each,
                "epochs": 0,
                "spans": [[span, steps_each, round(steps_each * time, 9)] for span, time in enumerate(times)],
                "samples": (samples * 7)[:20],
                "counters": {"memory_bytes": 1e9, "full_collections": 2, "waited_for_core_s": 0.0},
                "waits": [[(window + 1) * steps_each, wait_s]],
            },
            *[{"type": "tick", "after": window + 1, "elapsed": 0, "steps": 0, "phases": {}, "where": where}] * 2,
        ]
    records += [] if stuck else [{"type": "end", "reason": "exit", "ended": started + 600}]
    text = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    (folder / f"process-{rank}-{attempt.replace('/', '-')}.jsonl").write_text(text)
