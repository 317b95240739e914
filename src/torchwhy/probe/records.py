"""Names that the probe shares with the launcher and the reader. docs/formats.md describes the format."""

FORMAT = 1

MANIFEST = "manifest.json"
PROCESS_FILES = "process-*.jsonl"
WORKER_FILES = "worker-*.jsonl"
PROOF_FILES = "proof-*.json"
STOP_FILES = "stop-*"
# The shim spells these two out, as it has to run on Pythons that cannot import this package.
LOADED_FILE = "loaded"
ENV_FOLDER = "TORCHWHY_FOLDER"
ENV_STEPS = "TORCHWHY_STEPS"
ENV_STRICT = "TORCHWHY_STRICT"
ENV_OPERATORS = "TORCHWHY_OPERATORS"

# The name under which the shim loads the probe.
LAUNCHED_PACKAGE = "_torchwhy_probe"

# What the training thread was doing when it was sampled.
PYTHON = "python"
NATIVE = "native"
BLOCKED = "blocked"
COLLECTING = "collecting"
UNKNOWN = "unknown"
