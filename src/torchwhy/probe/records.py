"""Names that the probe shares with the launcher and the reader. docs/formats.md describes the format."""

import os

FORMAT = 1

# First on PYTHONPATH, it has every Python of a run load the probe.
SHIM_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")

MANIFEST = "manifest.json"
PROCESS_FILES = "process-*.jsonl"
WORKER_FILES = "worker-*.jsonl"
PROOF_FILES = "proof-*.json"
STOP_FILES = "stop-*"
# In the folder that a requeued job names again, a recording for each attempt after the first.
ATTEMPT_FOLDERS = "attempt-*"
IMPORTED_FILE = "imported"
STALL_FILES = "stall-*.json"
# While a stall is looked into: the request for every process's stacks, and their answers.
QUESTION_FILE = "question"
ANSWER_FILES = "answer-*.json"
# With --log-to: a process asks for the figures to log, and its launcher gives them. Both are named after its file.
DIGEST_WANTED = ".wanted"
DIGEST = ".digest"
# It has the rank that logs them.
TRACKER_FILE = "tracker"
# The shim spells these two out, as it has to run on Pythons that cannot import this package.
LOADED_FILE = "loaded"
ENV_FOLDER = "TORCHWHY_FOLDER"
# The modules that have hooks. The launcher lists them, so that a process with no torch need not load the registry.
ENV_LIBRARIES = "TORCHWHY_LIBRARIES"
ENV_STEPS = "TORCHWHY_STEPS"
ENV_STRICT = "TORCHWHY_STRICT"
ENV_OPERATORS = "TORCHWHY_OPERATORS"
ENV_NO_INSPECT = "TORCHWHY_NO_INSPECT"
# In seconds. 0 is never, and without it the limit follows the run's own pauses.
ENV_STALL_AFTER = "TORCHWHY_STALL_AFTER"
ENV_LOG_TO = "TORCHWHY_LOG_TO"
# In a rerun: the folder of edited sources, where a file with this suffix beside one says that it was loaded.
ENV_EDITS = "TORCHWHY_EDITS"
EDIT_LOADED = ".loaded"
# In any rerun: what its random generators are seeded with.
ENV_SEED = "TORCHWHY_SEED"
# The experiment's plan, and the folder in which the user's files are put away.
ENV_TRIAL = "TORCHWHY_TRIAL"
ENV_VAULT = "TORCHWHY_VAULT"
VAULT_LOCK = "lock"
# In that folder: the launcher's instructions, why the rerun must stop, and paths that may change unguarded.
VAULT_PLAN = "plan"
VAULT_REFUSAL = "refusal"
VAULT_UNGUARDED = "unguarded"
# And those that its processes were seen to hold open for writing.
VAULT_HELD_OPEN = "held-open"
# What a rerun adds here is left, or every rerun would download and compile afresh.
CACHES = ("/.cache/", "/torchinductor_", "/.triton/", "/.nv/", "/__pycache__/")

# The only variables that are recorded, and so the only ones that a recording can set for a rerun.
SPEED_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "CUDA_LAUNCH_BLOCKING", "CUBLAS_WORKSPACE_CONFIG",
    "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "TORCH_DISTRIBUTED_DEBUG", "TORCHDYNAMO_DISABLE",
    "NVIDIA_TF32_OVERRIDE",
)  # fmt: skip

WINDOW_SHARE_OF_RUN = 0.02
# So that the last few minutes of a long run can be told apart.
LONGEST_WINDOW_S = 60.0

# The name under which the shim loads the probe.
LAUNCHED_PACKAGE = "_torchwhy_probe"

# What the training thread was doing when it was sampled.
PYTHON = "python"
NATIVE = "native"
BLOCKED = "blocked"
COLLECTING = "collecting"
UNKNOWN = "unknown"
# Such a sample has the stack of the thread that held it.
WAITING_FOR_GIL = "gil"
# A state ends with one of these if a GPU was asked at that moment whether it had anything left to do.
DEVICE_IDLE = "+idle"
DEVICE_BUSY = "+busy"

# How the warning for a failed hook begins.
TURNED_OFF = "torchwhy turned off"
