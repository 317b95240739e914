"""What built runs are made of: spans, libraries' frames and each trainer's facts, named as in real recordings."""

from dataclasses import dataclass

from torchwhy.model import Frame, Span

STARTUP = Span("before training", "startup", "startup")
DATA = Span("fetch batch", "data", "step")
FORWARD = Span("forward", "forward", "step")
BACKWARD = Span("backward", "backward", "step")
REST = Span("rest of the step", "other", "step")
UPDATE = Span("SGD.step", "optimizer", "step", REST)
BETWEEN_EPOCHS = Span("between epochs", "other", "epoch")
VALIDATION = Span("evaluation", "validation", "evaluation")
SAVE = Span("torch.save", "checkpoint", "step", REST)
COMPILE = Span("torch.compile", "compile", "step", FORWARD)
EMPTY_CACHE = Span("empty_cache", "other", "step", REST)
TQDM = Span("tqdm", "logging", "step", REST)
SELF_LOG = Span("self.log", "logging", "step", FORWARD)
LOGGER = Span("[Logger]Remote.log_metrics", "logging", "step", REST)
START_WORKERS = Span("start workers", "data", "epoch")
FIRST_BATCH = Span("first batch from new workers", "data", "epoch")
IN_WORKER = Span("worker", "data", "step")
READ = Span("[Readback]item at train.py:9", "other", "step", REST)
COPY = Span("[Copy]pageable at train.py:9", "forward", "step", FORWARD)
REDUCE = Span("[DDP]reduce gradients", "backward", "step", BACKWARD)
SEARCH = Span("search for unused parameters", "forward", "step", FORWARD)
ALL_REDUCE = Span("[Collective]all_reduce at train.py:9", "other", "step", REST)


def hook(name, phase="callbacks"):
    return Span(f"[Callback]{name}", phase, "step", REST)


def library(module, function):
    return Frame(f"/site-packages/{module}", module, function, 1, False)


MODULE = library("torch/nn/modules/module.py", "Module._call_impl")
CONVOLUTION = library("torch/nn/modules/conv.py", "Conv2d._conv_forward")
AUTOGRAD = library("torch/autograd/graph.py", "_engine_run_backward")
SGD = library("torch/optim/sgd.py", "SGD.step")
FETCH = library("torch/utils/data/_utils/fetch.py", "_MapDatasetFetcher.fetch")
COLLATE = library("torch/utils/data/_utils/collate.py", "collate_tensor_fn")
WAIT_FOR_WORKER = library("torch/utils/data/dataloader.py", "_MultiProcessingDataLoaderIter._try_get_data")
IDLE_WORKER = library("multiprocessing/queues.py", "Queue.get")
TRACEBACK = library("torch/fx/traceback.py", "format_stack")
LIGHTNING_LOOP = library("lightning/pytorch/loops/fit_loop.py", "_FitLoop.run")


@dataclass(frozen=True)
class Trainer:
    script: str
    settings: dict
    work: dict
    origins: dict


_LOOP = """\
loader = DataLoader(
    dataset,
    num_workers=workers,
)
for batch in loader:
    loss = model(batch)
    loss.backward()
    optimizer.step()
"""
_SETTINGS = {
    "loader.num_workers": 0, "threads": 1, "usable_cores": 4, "processes_on_host": 1, "anomaly_detection": False,
    "deterministic_algorithms": False, "cudnn.enabled": True, "cudnn.benchmark": False, "cudnn.deterministic": False,
    "mkldnn.enabled": True, "other_profilers": [], "cpu.fast_dtypes": [], "gpu.present": False,
    "gpu.supported_by_torch": True,
}  # fmt: skip
_WORK = {
    "rank": 0, "world_size": 1, "optimizers": ["SGD"], "trainable_parameters": 10_880, "parameter_tensors": 80,
    "parameter_dtype": "float32", "autocast": "off", "accumulation": 1, "batch": ["float32[8, 16]"], "batch_size": 8,
    "dataset_length": 1000,
}  # fmt: skip
_LOADER = {"loader": "loader = DataLoader("}

PLAIN = Trainer(_LOOP, _SETTINGS, {**_WORK, "framework": "torch"}, _LOADER)
ACCELERATE = Trainer(_LOOP, _SETTINGS, {**_WORK, "framework": "accelerate"}, _LOADER)
FABRIC = Trainer(_LOOP, _SETTINGS, {**_WORK, "framework": "fabric"}, _LOADER)
LIGHTNING = Trainer(
    """\
loader = DataLoader(dataset, num_workers=workers)
trainer = L.Trainer(
    accelerator=accelerator,
    strategy=strategy,
    precision=precision,
    callbacks=callbacks,
    profiler=profiler,
    detect_anomaly=hunting,
    log_every_n_steps=1,
    val_check_interval=interval,
)
trainer.fit(model, loader)
""",
    {
        **_SETTINGS,
        "trainer.detect_anomaly": False,
        "trainer.precision": "32-true",
        "trainer.log_every_n_steps": 1,
        "trainer.val_check_interval": 1.0,
        "trainer.check_val_every_n_epoch": 1,
        "trainer.progress_bar": "TQDMProgressBar",
        "trainer.devices": 1,
        "checkpoint.callback": "ModelCheckpoint",
    },
    {**_WORK, "framework": "lightning"},
    {
        "loader": "loader = DataLoader(dataset, num_workers=workers)",
        "trainer": "trainer = L.Trainer(",
        "fit": "trainer.fit(model, loader)",
    },
)
HUGGING_FACE = Trainer(
    """\
arguments = TrainingArguments(
    use_cpu=on_cpu,
    fp16=half,
    full_determinism=repeatable,
    disable_tqdm=False,
    torch_empty_cache_steps=clearing,
    ddp_find_unused_parameters=None,
    dataloader_num_workers=workers,
    logging_steps=5,
    save_strategy=saving,
    save_steps=1,
    eval_strategy=evaluating,
    eval_steps=2,
)
trainer.train()
""",
    {
        **_SETTINGS,
        "args.gradient_accumulation_steps": 1,
        "args.logging_strategy": "steps",
        "args.logging_steps": 5,
        "args.save_strategy": "steps",
        "args.save_steps": 1,
        "args.eval_strategy": "steps",
        "args.eval_steps": 2,
    },
    {**_WORK, "framework": "transformers"},
    {"training_args": "arguments = TrainingArguments(", "fit": "trainer.train()", "loader": "trainer.train()"},
)
TRAINERS = {
    "plain": PLAIN,
    "Lightning": LIGHTNING,
    "Hugging Face": HUGGING_FACE,
    "Accelerate": ACCELERATE,
    "Fabric": FABRIC,
}


def load(waiting, busy, own, throttled=0.0):
    """The counters of a machine with 4 CPUs, from figures in cores."""
    rates = {"load_read_at_s": 1, "cpus_busy_s": busy, "cpus_idle_s": 4 - busy, "own_cpu_s": own}
    rates |= {"waited_for_core_s": waiting, "throttled_s": throttled}
    return lambda step: {name: rate * 0.1 * step for name, rate in rates.items()}
