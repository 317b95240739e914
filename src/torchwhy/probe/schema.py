"""The name of every fact and kind of span that a run can hold, for the code that writes them and the code that reads.

They are plain strings, as they are on disk and in a `Run`. "Imported" marks what only another profiler's report gives.
"""

from __future__ import annotations

# A reader checks the type of these, since rules do arithmetic on them, or join them.
NUMBERS: set[str] = set()
WORD_LISTS: set[str] = set()


def _number(name: str) -> str:
    NUMBERS.add(name)
    return name


def _words(name: str) -> str:
    WORD_LISTS.add(name)
    return name


class Section:
    SETTINGS = "settings"  # How the job was set up.
    WORK = "work"  # What it does in a step.
    OBSERVATIONS = "signs"  # What was noticed as it ran.
    ORIGINS = "origins"  # Lines of the user's.


class Family:
    """How the names of a group of facts begin. A member is declared too if code elsewhere asks for it by name."""

    ARGS = "args."  # A setting for each of Hugging Face's TrainingArguments that is read.
    CHECKPOINT = "checkpoint."  # Settings of Lightning's ModelCheckpoint.
    ENV = "env."  # A setting for each of `records.SPEED_VARIABLES` that is set.
    LOADER = "loader."  # Settings of the DataLoader that feeds the training.
    TRAINER = "trainer."  # Settings of a Trainer.
    VERSION = "version."  # A setting for each imported package.
    BYTES = "bytes."  # An observation for each collective's or copy's span: the most that it sent.
    SUBNORMAL = "subnormal."  # Observations: the share of subnormal floats in "weights", "inputs", "optimizer state".


class Setting:
    ANOMALY_DETECTION = "anomaly_detection"
    DETERMINISTIC_ALGORITHMS = "deterministic_algorithms"
    MATMUL_PRECISION = "float32_matmul_precision"
    DEFAULT_DTYPE = "default_dtype"
    THREADS = _number("threads")
    CUDNN_ENABLED = "cudnn.enabled"
    CUDNN_BENCHMARK = "cudnn.benchmark"
    CUDNN_DETERMINISTIC = "cudnn.deterministic"
    CUDNN_ALLOW_TF32 = "cudnn.allow_tf32"
    MKLDNN_ENABLED = "mkldnn.enabled"
    VALIDATE_ARGS = "distributions.validate_args"  # The default, which a distribution may be told to ignore.
    DDP_FIND_UNUSED_PARAMETERS = "ddp.find_unused_parameters"
    DDP_SEARCHES_IN_VAIN = "ddp.searches_in_vain"  # Imported: DDP warned that it found no unused parameter.
    OTHER_PROFILERS = _words("other_profilers")
    GIT_COMMIT = "git_commit"
    USABLE_CORES = _number("usable_cores")
    PROCESSES_ON_HOST = _number("processes_on_host")
    CPU_FAST_DTYPES = _words("cpu.fast_dtypes")  # The 16-bit types that the processor has arithmetic for.
    GPU_PRESENT = "gpu.present"
    GPU_SUPPORTED_BY_TORCH = "gpu.supported_by_torch"
    GPU_DEVICE = "gpu.device"  # What torch calls it, if not "cuda".
    GPU_CAPABILITY = _number("gpu.capability")  # CUDA's major number.
    GPU_NAME = "gpu.name"
    GPU_MEMORY_BYTES = _number("gpu.memory_bytes")
    GPUS_IN_PROCESS = _number("gpu.count")  # Only where the model is spread over several.
    UNUSED_GPU = "unused_gpu"  # Imported: Lightning said that one was available and not used.
    LIGHTNING_RELEASE = "lightning_release"  # Imported: the releases that could have written the report.
    CHECKPOINT_CALLBACK = "checkpoint.callback"
    CHECKPOINT_EVERY_N_TRAIN_STEPS = "checkpoint.every_n_train_steps"
    CUDA_LAUNCH_BLOCKING = "env.CUDA_LAUNCH_BLOCKING"
    CUDA_ALLOC_CONF = "env.PYTORCH_CUDA_ALLOC_CONF"
    ALLOC_CONF = "env.PYTORCH_ALLOC_CONF"
    TORCH_DISTRIBUTED_DEBUG = "env.TORCH_DISTRIBUTED_DEBUG"
    LOADER_BATCH_SIZE = _number("loader.batch_size")
    LOADER_DATASET = "loader.dataset"  # The name of its class.
    LOADER_NUM_WORKERS = _number("loader.num_workers")
    LOADER_PERSISTENT_WORKERS = "loader.persistent_workers"
    LOADER_PIN_MEMORY = "loader.pin_memory"
    LOADER_PREFETCH_FACTOR = "loader.prefetch_factor"
    TRAINER_CALLBACKS = "trainer.callbacks"
    TRAINER_CHECK_VAL_EVERY_N_EPOCH = "trainer.check_val_every_n_epoch"
    TRAINER_DETECT_ANOMALY = "trainer.detect_anomaly"
    TRAINER_DEVICES = _number("trainer.devices")
    TRAINER_FAST_DEV_RUN = "trainer.fast_dev_run"
    TRAINER_GRADIENT_CLIP_VAL = "trainer.gradient_clip_val"
    TRAINER_LOG_EVERY_N_STEPS = "trainer.log_every_n_steps"
    TRAINER_LOGGERS = _words("trainer.loggers")
    TRAINER_OVERFIT_BATCHES = "trainer.overfit_batches"
    TRAINER_PRECISION = "trainer.precision"
    TRAINER_PROFILER = "trainer.profiler"
    TRAINER_PROGRESS_BAR = "trainer.progress_bar"  # The name of its class, or "off".
    TRAINER_VAL_CHECK_INTERVAL = "trainer.val_check_interval"
    LIGHTNING_VERSION = "version.lightning"
    PYTHON_VERSION = "version.python"
    PYTORCH_LIGHTNING_VERSION = "version.pytorch_lightning"
    TORCH_VERSION = "version.torch"
    ARGS_LOGGING_NAN_INF_FILTER = "args.logging_nan_inf_filter"
    ARGS_LOGGING_STEPS = "args.logging_steps"
    ARGS_OPTIM = "args.optim"
    ARGS_TORCH_EMPTY_CACHE_STEPS = "args.torch_empty_cache_steps"
    ARGS_USE_CPU = "args.use_cpu"
    CHECKPOINT_EVERY_N_EPOCHS = "checkpoint.every_n_epochs"
    ARGS_CLASS = "args.class"  # TrainingArguments, or the subclass that a library has for them.


class Work:
    FRAMEWORK = "framework"  # The library that runs the loop or helps with it. A bare loop has none.
    STAGE = "stage"  # Imported: "fit", "test" and so on.
    TRAINS = "trains"  # Only where it is False. A step is then a batch, or a call of the model.
    COUNTS_STEPS = "counts_steps"  # Only where it is False, as `attach` could not tell the steps apart.
    DEVICE = "device"
    RANK = _number("rank")
    WORLD_SIZE = _number("world_size")
    BATCH = "batch"  # The dtypes and shapes in the usual batch.
    BATCH_SIZE = "batch_size"
    MODEL_INPUTS = "model_inputs"  # The dtypes and shapes that the model is called with.
    MODEL_BATCH_SIZE = _number("model_batch_size")  # What its modules' inputs agree on, or 0 where that is not plain.
    DATASET = "dataset"  # In a worker's file: the name of its class.
    DATASET_LENGTH = _number("dataset_length")
    ACCUMULATION = _number("accumulation")  # The steps from one update to the next.
    AUTOCAST = "autocast"  # Its dtype, or "off".
    OPTIMIZERS = "optimizers"
    TRAINABLE_PARAMETERS = _number("trainable_parameters")
    ROUNDED_PARAMETERS = "rounded_parameters"  # Imported: as in Lightning's summary of the model.
    PARAMETER_TENSORS = _number("parameter_tensors")
    PARAMETER_DTYPE = "parameter_dtype"
    CHECKPOINT_BYTES = _number("checkpoint_bytes")


class Observation:
    READBACKS = "readbacks"  # In one step: the file, line, device and count of calls such as `item()`.
    LINE_ROLES = "line_roles"  # In a plain loop: a caller's file and line, a file, function and line, and their phase.
    SUBNORMAL_SLOWDOWN = _number("subnormal_slowdown")  # How many times longer this processor takes over such floats.
    EVALUATIONS = "evaluations"  # For a plain loop's first rounds of evaluation, the steps before each and its seconds.
    SUBNORMAL_ROOT_SLOWDOWN = _number("subnormal_root_slowdown")  # For their square roots, as in "subnormal.squares".
    SUBNORMALS_FLUSHED = "subnormals_flushed"  # Whether the training thread rounds them to zero.
    GC_FROZEN = "gc_frozen"  # Whether gc.freeze() has been called since the large imports.
    GC_THRESHOLD = _number("gc_threshold")
    RECOMPILE_REASON = "recompile_reason"
    TRAINING_WORKER = "training_worker"  # The pid of the sampled worker of a loader that feeds the training.
    WORKERS_DISCARDED = "workers_discarded"  # A loader with persistent workers had to start new ones.
    ATTEMPT = "attempt"  # What tells one job's ranks from those of the next, or of a restart, in the same folder.
    REDUCTIONS_PER_UPDATE = _number("reductions_per_update")
    UNUSED_PARAMETER_BYTES = _number("unused_parameter_bytes")  # What DDP's search found on this rank.
    HAS_UNUSED_PARAMETERS = "has_unused_parameters"  # On any rank.
    SIBLINGS = _number("siblings")  # Processes, not ranks, that trained on this host at the same time.
    SIBLING_THREADS = _number("sibling_threads")  # torch's, in all of those.
    CORES_FOR_NEIGHBOURS = _number(
        "cores_for_neighbours"
    )  # The most that the host's other recorded processes could use.
    OPERATOR_STEPS = "operator_steps"  # How many steps ran under torch.profiler.
    OPERATOR_STEP_S = "operator_step_s"
    PACKAGES = "packages"  # By name, each installed one's version, top-level modules, and if it is from an index.
    COURSE = "course"  # The first losses, when the updates came, and a sample of the weights.
    UNREAD_EDITS = "unread_edits"  # Added by a rerun's launcher: the edited files that no process read.
    TRIAL = "trial"  # In a rerun: the times of its blocks, and what each change did.
    ROLES = "roles"  # Imported: the part that each action plays in Lightning's loop.
    LOST_ROW_S = "lost_row_s"  # Imported: the most that a row missing from the table could have taken.


class Origin:
    """The user's line that made or called each. A wait's line goes by the name of its span."""

    ANOMALY_DETECTION = "anomaly_detection"
    AUTOCAST = "autocast"
    DDP = "ddp"
    FIT = "fit"
    LOADER = "loader"
    RESTARTING_LOADER = "restarting_loader"  # One that starts new workers for each pass.
    RECOMPILED = "recompiled"  # The function that torch.compile compiled most often.
    TRAINER = "trainer"
    TRAINING_ARGS = "training_args"


class Counter:
    FULL_COLLECTIONS = "full_collections"
    MEMORY_BYTES = "memory_bytes"
    HELD_BYTES = "held_bytes"  # That, without the pages of mapped files, which the system can take back.
    MEMORY_LEFT_BYTES = "memory_left_bytes"  # Of the machine's, and under any limit that can be seen.
    WAITED_FOR_CORE_S = "waited_for_core_s"
    LOAD_READ_AT_S = "load_read_at_s"  # When the next four were read, which is every 5 s or sooner.
    CPUS_BUSY_S = "cpus_busy_s"  # Of the CPUs that the process may run on.
    CPUS_IDLE_S = "cpus_idle_s"
    OWN_CPU_S = "own_cpu_s"  # With its workers'.
    THROTTLED_S = "throttled_s"  # By a cgroup's quota.
    TRAINING_THREADS = "training_threads"
    OTHER_STEPS = "other_steps"  # Those of the threads that were not being followed.
    DEVICE_MEMORY_BYTES = "device_memory_bytes"
    DEVICE_PEAK_BYTES = "device_peak_bytes"
    DEVICE_RESERVED_BYTES = "device_reserved_bytes"
    DEVICE_ALLOCATIONS = "device_allocations"  # Those that torch's cache could not serve.
    DEVICE_RETRIES = "device_retries"  # Those that failed until the cache had been emptied.
    DEVICE_UTILISATION = "device_utilisation"


class Phase:
    STARTUP = "startup"
    ROLLOUT = "rollout"
    DATA = "data"
    TRANSFER = "transfer"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    GRAPH = "graph"  # The replay of a CUDA graph that holds a backward pass.
    VALIDATION = "validation"
    TEST = "test"
    PREDICT = "predict"
    LOGGING = "logging"
    CHECKPOINT = "checkpoint"
    CALLBACKS = "callbacks"
    COMPILE = "compile"
    OTHER = "other"
    SHUTDOWN = "shutdown"


class Scope:
    STARTUP = "startup"
    STEP = "step"
    EPOCH = "epoch"
    EVALUATION = "evaluation"
    SHUTDOWN = "shutdown"
    PROFILING = "profiling"  # torchwhy's own time, such as the start and end of torch.profiler.


class Inspected:
    """What an inspection is of."""

    STEPS = "steps"
    START_UP = "start-up"
    WORKER = "worker"  # The first batch that it made.


class Awaited:
    """What a thread that makes no progress is waiting for."""

    RANKS = "ranks"
    DEVICE = "device"
    WORKERS = "workers"  # A DataLoader's.
    OTHERS = "others"  # Any other thread or process.


class StageKind:
    """A stage of a run that is not simply one model's training."""

    LEARNING_RATE_SEARCH = "learning-rate search"
    BATCH_SIZE_SEARCH = "batch-size search"
    THE_REST = "all later models"


# Fewer, such as a dry run, are a part of the stage beside them.
FEWEST_STEPS_OF_A_STAGE = 4


class SpanKind:
    """How the names of a group of spans begin."""

    CALLBACK = "[Callback]"
    LOGGER = "[Logger]"
    TRAINER = "[Trainer]"  # Lightning's own work on metrics.
    COLLECTIVE = "[Collective]"  # One that the script asked for, and not one of the next five.
    DDP = "[DDP]"
    FSDP = "[FSDP]"
    DTENSOR = "[DTensor]"
    DEEPSPEED = "[DeepSpeed]"
    COMPILED = "[Compiled]"  # A collective inside a graph of torch.compile's.
    READBACK = "[Readback]"  # The host waits for the device.
    COPY = "[Copy]"  # From the host to the device, in a way that makes the host wait.
    WAITS_FOR_DEVICE = (READBACK, COPY)
    WAITS_FOR_RANKS = (COLLECTIVE, DDP, FSDP, DTENSOR, DEEPSPEED, COMPILED)
    WAITS = (*WAITS_FOR_RANKS, *WAITS_FOR_DEVICE)


class SpanName:
    """The spans that other code looks for. Any other name is only shown."""

    FETCH_BATCH = "fetch batch"
    NEXT_BATCH = "DataLoader.__next__"
    START_LOADER = "start loader"
    FIRST_BATCH_FROM_WORKERS = "first batch from workers"
    EVALUATION = "evaluation"  # In a plain loop.
    # Before any training: the work on a batch, and the time from one call of a model to the next.
    EARLY_BATCH = "batch before training"
    BETWEEN_MODEL_CALLS = "between the model's calls"
    FORWARD = "forward"  # In a plain loop, whatever leads up to a backward pass.
    REST_OF_STEP = "rest of the step"
    TRAINING_STEP = "training step"  # A Trainer's.
    # A reader shares these out. The second has those that took several times as long as a typical one.
    UNTIMED_STEPS = "untimed steps"
    SLOW_UNTIMED_STEPS = "slow untimed steps"
    UNTIMED = (UNTIMED_STEPS, SLOW_UNTIMED_STEPS)
    MAKE_BATCH = "make batch"  # A reader takes this and the next out of `forward` and the rest, by lines.
    UPDATE = "update weights"
    START_WORKERS = "start workers"
    STOP_WORKERS = "stop workers"
    FIRST_BATCH_FROM_NEW_WORKERS = "first batch from new workers"
    OPTIMIZER_STEP_SUFFIX = ".step"  # After the name of the optimizer's class.
    EMPTY_CACHE = "empty_cache"
    PAGEABLE_COPY = "[Copy]pageable"
    PINNED_COPY = "[Copy]pinned"
    NON_BLOCKING_COPY = "[Copy]non-blocking, but pageable"
    REPLAY_GRAPH = "CUDAGraph.replay"
    ON_DEVICE = "on the device"  # Made by a reader, for the work that a device did.
    UNUSED_PASS = "pass through a loader"  # In a plain loop, one that led to no backward pass.
    GC_COLLECT = "gc.collect"
    SANITY_CHECK = "sanity check"
    SELF_LOG = "self.log"
    TQDM = "tqdm"
    UNUSED_PARAMETER_SEARCH = "search for unused parameters"
    DDP_REDUCE_GRADIENTS = "[DDP]reduce gradients"
    DDP_BROADCAST_BUFFERS = "[DDP]broadcast buffers"
    FSDP_REDUCE_SCATTER = "[FSDP]reduce_scatter"
    FSDP_ALL_REDUCE = "[FSDP]all_reduce"
    TORCH_SAVE = "torch.save"
    TRAINER_SAVE = "Trainer.save_checkpoint"
    FABRIC_SAVE = "Fabric.save"
    DEEPSPEED_SAVE = "DeepSpeedEngine.save_checkpoint"
    SAFETENSORS_SAVE = "safetensors.save_file"
    ACCELERATOR_SAVE_STATE = "Accelerator.save_state"
    ACCELERATOR_SAVE_MODEL = "Accelerator.save_model"
    SAVE_PRETRAINED = "save_pretrained"
