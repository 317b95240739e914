"""The manual of causes, from each rule's page: paragraphs, the first of which is a summary."""

import textwrap
from collections.abc import Mapping, Sequence

from click import style

from . import layout

_INTRODUCTION = """\
# Causes

<!-- Generated from the rule files: torchwhy causes --format md -o docs/causes.md -->

A finding names a cause, its line and its cost. Findings come in order of the time at stake, and no time is charged to
two of them. The rules need five steps after warm-up. `torchwhy causes ID` prints any section below.

| Grade | Meaning |
|---|---|
| `measured` | The recording shows this much time in it |
| `suspected` | Only an experiment can say what it costs. On an accelerator, the host's time is an upper bound |
| `proven` | `torchwhy prove` has measured a gain from its fix |

Warnings follow the findings: of memory that grows steadily, another profiler, a debug configuration, too few steps, and
waits for a core. The rules for GPUs have been tested on synthetic recordings and a stand-in device only, and
`denormals` only on a processor on which multiplying subnormal floats is not slow.
"""


def markdown(pages: Mapping[str, Sequence[str]]) -> str:
    sections = (
        "\n\n".join([f"## {cause}", *(textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs)]) + "\n"
        for cause, paragraphs in pages.items()
    )
    return "\n".join([_INTRODUCTION, *sections] if len(pages) > 1 else sections)


def text(pages: Mapping[str, Sequence[str]]) -> str:
    lines = []
    for cause, paragraphs in pages.items():
        if len(pages) > 1:
            lines += layout.paragraph(paragraphs[0], f"{cause:<25}")
        else:
            lines += [style(cause, bold=True), *(line for part in paragraphs for line in ["", *layout.paragraph(part)])]
    return layout.page(lines)
