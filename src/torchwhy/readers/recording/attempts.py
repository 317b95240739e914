"""Choose among the attempts of a job that SLURM has requeued. Each has a folder, so that no two are ever mixed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...probe import records
from . import ranks
from .fields import Json


def choose(manifests: Mapping[Path, Json]) -> tuple[list[Path], list[str]]:
    """The folders of the latest attempt that took a step, and a note on the other attempts."""
    if len({str(manifest.get("slurm_job")) for manifest in manifests.values()}) > 1:
        return list(manifests), []
    folders: dict[int, list[Path]] = defaultdict(list)
    for folder, manifest in manifests.items():
        folders[int(manifest.get("attempt", 1))].append(folder)
    numbers = sorted(folders, reverse=True)
    if len(numbers) == 1:
        return list(manifests), []
    chosen = next((number for number in numbers if _has_steps(folders[number])), numbers[0])
    # The first attempt's folder holds the others, so it takes a file of its own to name it alone.
    others = [folders[one][0] / (records.MANIFEST if one == 1 else "") for one in numbers if one != chosen]
    more = f", and {len(others) - 3:,} more" if others[3:] else ""
    return folders[chosen], [f"Other attempts of this job: {', '.join(map(str, others[:3]))}{more}."]


def _has_steps(folders: Sequence[Path]) -> bool:
    return any(ranks.glance(path).steps for folder in folders for path in folder.glob(records.PROCESS_FILES))


def notes_on(folder: Path, manifest: Json) -> list[str]:
    attempt = manifest.get("attempt", 1)
    if attempt == 1 and not ("slurm_job" in manifest and any(folder.glob(records.ATTEMPT_FOLDERS))):
        return []
    return [f"This is attempt {attempt} of SLURM job {manifest.get('slurm_job')}, which was requeued."]
