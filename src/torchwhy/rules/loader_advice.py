"""What to do about a slow loader, where a report shows no more than that it is slow."""

_LOADERS = {"validation": "validation loader", "test": "test loader", "predict": "prediction loader"}


def loader_advice(evaluation: str | None) -> str:
    loader = _LOADERS.get(evaluation or "", "loader")
    return f"Raise the {loader}'s num_workers if cores are free, or make each sample cheaper to load."
