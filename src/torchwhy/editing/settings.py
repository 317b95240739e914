"""The table of settings: how each is changed in a script."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import libcst as cst

from ..model import Location
from ..probe.schema import Family, Origin, Phase, Setting, Work
from .edit import Edit, add_keyword, callee, insert_before, put, remove_item, remove_lines, spelt, together, unwrap
from .file import UNKNOWN, File, NoEdit, inside, keyword, literal, positional, text, the
from .imports import at_the_top, name_for
from .intervals import epoch_steps
from .script import Script, Site
from .trainers import has_option, in_trainer, is_given, options_call
from .values import callers, entry, set_argument, set_value, source_of, traced

Maker = Callable[[Script, Any, Location | None], Edit]
_LOADER_POSITIONS = {"num_workers": 5, "pin_memory": 7}
_REFRESH_RATE = 50
_DEEPEST = 4


def _turn_off(script: Script, file: File, node: cst.Call | cst.Assign) -> Edit:
    """A statement or a `with` that turns a mode on: by the flag that leads to it, by its value, or by removing it."""
    value = node.value if isinstance(node, cst.Assign) else next((one.value for one in node.args), None)
    statement = file.statement(node)
    if value is not None and literal(value) is False:
        return Edit()
    if value is not None and literal(value) is UNKNOWN:
        return set_value(script, file, value, False, f"replace {text(value)} with False")
    if isinstance(statement, cst.With):
        return unwrap(file, statement, f"remove `with {text(node)}:`")
    condition = file.parents.get(file.parents[statement])
    if isinstance(condition, cst.If) and not condition.orelse and len(file.block(statement)) == 1:
        with suppress(NoEdit):
            source = source_of(script, file, condition.test, condition)
            return source.set(False) if source.now else Edit()
    return remove_lines(file, [node])


def _in_trainer_if_given(script: Script, option: str, value: object) -> Edit:
    with suppress(NoEdit):
        if has_option(script, option) and is_given(script, script.framework.arguments[option][0]):
            return in_trainer(script, option, value)
    return Edit()


def _anomaly_detection(script: Script, _value: bool, _at: Location | None) -> Edit:
    if script.run.settings.get(Setting.TRAINER_DETECT_ANOMALY):
        return in_trainer(script, "anomaly_detection", False, now=True)
    return _turn_off(script, *script.made(Origin.ANOMALY_DETECTION, "set_detect_anomaly", "detect_anomaly"))


def _deterministic(script: Script, _value: bool, _at: Location | None) -> Edit:
    edit = _in_trainer_if_given(script, "deterministic", False)
    for file in script.files.values():
        nodes: list[cst.Call | cst.Assign] = [*file.calls("torch.use_deterministic_algorithms")]
        edit += together(_turn_off(script, file, one) for one in (*nodes, *file.assignments("cudnn.deterministic")))
    return edit


def _cudnn_benchmark(script: Script, value: bool, _at: Location | None) -> Edit:
    edit = _in_trainer_if_given(script, "cudnn_benchmark", value)
    for file in script.files.values():
        for one in file.assignments("cudnn.benchmark"):
            edit += set_value(script, file, one.value, value, f"set cudnn.benchmark to {value}")
    if edit.words:
        return edit
    if has_option(script, "cudnn_benchmark"):
        return in_trainer(script, "cudnn_benchmark", value)
    return at_the_top(script.main, "torch", f"backends.cudnn.benchmark = {value}")


def _call(module: str, function: str, setting: str, script: Script, value: object, _at: Location | None) -> Edit:
    """Change what the script passes to this function, or else call it below the imports."""
    code, now = f"{function}({spelt(script.main, value)})", script.run.settings.get(setting, UNKNOWN)
    if now == value:
        raise NoEdit
    sites = script.calls(f"{module}.{function}")
    if setting == Setting.THREADS:  # A worker's own number serves another purpose.
        sites = [site for site in sites if _is_called_directly(script, site)]
    edits = (
        set_value(script, file, one.value, value, f"call {code}", now) for file, call in sites for one in call.args[:1]
    )
    return together(edits) if sites else at_the_top(script.main, module, code)


def _is_called_directly(script: Script, site: Site, depth: int = _DEEPEST) -> bool:
    """Whether the script's top level leads to it, and not a function that is handed to a library."""
    file, call = site
    if not depth or file.around(call, cst.Lambda):
        return False
    if (function := file.around(call, cst.FunctionDef)) is None:
        return True
    given = [(one.file, keyword(one.call, "worker_init_fn")) for one in script.calls("DataLoader")]
    if any(value and other.is_named(value, function.name.value) for other, value in given):
        return False
    sites = callers(script, file, function)
    return bool(sites) and all(_is_called_directly(script, one, depth - 1) for one in sites)


def _remove_calls(name: str, script: Script, _value: bool, at: Location | None) -> Edit:
    """The finding's, and any other that a loop that trains makes. One that never ran may be a safeguard."""
    found = script.calls_at(at, name) if at and at.file in script.files else []
    for file, call in script.calls(name):
        loops = (one for one in file.outwards(call) if isinstance(one, cst.For | cst.While))
        in_loop = any(script.trains_in(file, loop) for loop in loops) and not file.around(call, cst.ExceptHandler)
        ran = not file.around(call, cst.If) or script.spends_in(file, call)
        found += [Site(file, call)] if in_loop and ran and (file, call) not in found else []
    files = dict.fromkeys(site.file for site in found)
    return together(remove_lines(file, [site.call for site in found if site.file is file]) for file in files)


def _empty_cache(script: Script, value: bool, at: Location | None) -> Edit:
    if script.run.settings.get(Setting.ARGS_TORCH_EMPTY_CACHE_STEPS):
        file, call = options_call(script)
        if given := keyword(call, "torch_empty_cache_steps"):
            return remove_item(file, given, "leave torch_empty_cache_steps out")
    return _remove_calls("empty_cache", script, value, at)


def _gc_freeze(script: Script, _value: bool, _at: Location | None) -> Edit:
    """Set-up is done where the outermost loop that trains begins, or the trainer is started."""
    if fit := script.run.origins.get(Origin.FIT):
        file, call = the(script.calls_at(fit)[:1])
        start = file.statement(call)
    else:
        stack = next((one.stack for one in script.samples(Phase.BACKWARD) if one.stack), ())
        loops = [(frame, loop) for frame in stack if frame.user for loop in script.code.loops_around(frame)]
        frame, loop = the(loops[:1])
        file = script.file(frame)
        start = the([one for one in (*file.all(cst.For), *file.all(cst.While)) if file.lines(one)[0] == loop.lineno])
    name, importing = name_for(file, "gc")
    return insert_before(file, start, f"{name}.freeze()") + importing


def _progress_bar(script: Script, _value: bool, at: Location | None) -> Edit:
    if at and at.file in script.files:
        names = ("set_postfix", "set_postfix_str", "set_description", "set_description_str")
        if sites := script.calls_at(at, *names):
            file = script.file(at)
            calls = file.calls(*names, within=file.parents[file.statement(sites[0].call)])
            return together(set_argument(script, Site(file, call), "refresh", False) for call in calls)
        if sites := script.calls_at(at, "refresh"):
            return remove_lines(sites[0].file, [sites[0].call])
    bars = script.calls("tqdm", "trange")
    if eager := [(file, given) for file, call in bars if (given := keyword(call, "mininterval"))]:
        return together(remove_item(file, given, "leave mininterval out of tqdm") for file, given in eager)
    if made := script.calls(str(script.run.settings.get(Setting.TRAINER_PROGRESS_BAR))):
        if not the(made).file.is_named(made[0].call.func, "TQDMProgressBar", "RichProgressBar"):
            raise NoEdit
        return set_argument(script, made[0], "refresh_rate", _REFRESH_RATE, position=0)
    return in_trainer(script, "progress_bar", False)


def _loader(name: str, script: Script, value: object, _at: Location | None) -> Edit:
    run = script.run
    restarts = name == "persistent_workers" and Origin.RESTARTING_LOADER in run.origins
    now = UNKNOWN if restarts else run.settings.get(Family.LOADER + name, UNKNOWN)
    if now == value:
        raise NoEdit
    try:
        site = script.made(Origin.RESTARTING_LOADER if restarts else Origin.LOADER, "DataLoader")
    except NoEdit:
        edit, site = in_trainer(script, name, value, now), options_call(script)
        prefix = script.framework.arguments[name][0].removesuffix(name)
    else:
        edit, prefix = set_argument(script, site, name, value, now, _LOADER_POSITIONS.get(name, 99)), ""
    count = keyword(site.call, f"{prefix}num_workers")
    if name == "persistent_workers" and edit.rewrites and isinstance(count, cst.Name | cst.Attribute | cst.Subscript):
        code, given = f"{text(count)} > 0", keyword(site.call, prefix + name)  # A loader refuses it with no workers.
        if given or not any(one.star for one in site.call.args):
            words = f"pass {prefix}{name}={code} to {callee(site.call)}"
            edit = (
                put(site.file, given, code, words) if given else add_keyword(site.file, site.call, prefix + name, code)
            )
    if (name, value) == ("num_workers", 0):  # Which a loader refuses to have beside these.
        for other in (f"{prefix}persistent_workers", f"{prefix}prefetch_factor"):
            if (given := keyword(site.call, other)) and not inside(given, cst.Comparison):
                edit += remove_item(site.file, given, f"leave {other} out")
    # All that it gains comes at the start of an epoch.
    return replace(edit, cycle_steps=epoch_steps(script.whole)) if name == "persistent_workers" else edit


def _non_blocking(script: Script, _value: bool, at: Location | None) -> Edit:
    if at is None or at.file not in script.files or at == script.run.origins.get(Origin.FIT):
        return in_trainer(script, "non_blocking", True)
    # A copy to the host that does not block may be read before it has arrived.
    sites = [one for one in script.calls_at(at, "to", "cuda") if "cpu" not in map(literal, positional(one.call))]
    edit = together(set_argument(script, site, "non_blocking", True) for site in sites)
    if sites and script.run.settings.get(Setting.LOADER_PIN_MEMORY) is False:
        with suppress(NoEdit):
            edit += _loader("pin_memory", script, True, at)
    return edit


def _find_unused_parameters(script: Script, _value: bool, _at: Location | None) -> Edit:
    name = "find_unused_parameters"
    calls = [Site(file, call) for file in script.files.values() for call in file.all(cst.Call)]
    if sites := [site for site in calls if keyword(site.call, name)]:
        return set_argument(script, the(sites), name, False, now=True)
    if given := entry(script, options_call(script), "strategy"):
        strategy = source_of(script, *given)
        if not str(strategy.now).endswith(f"_{name}_true"):
            raise NoEdit
        plain = strategy.now.removesuffix(f"_{name}_true")
        return strategy.set(plain).saying(f'use the strategy "{plain}"')
    return in_trainer(script, name, False)


def _sparse(script: Script, _value: bool, at: Location | None) -> Edit:
    """Only where the optimizer takes sparse gradients as it is."""
    optimizers = script.run.work.get(Work.OPTIMIZERS) or ["none"]
    made = script.calls(*optimizers)
    refusing = any(keyword(one.call, name) for one in made for name in ("weight_decay", "fused"))
    if refusing or not set(optimizers) <= {"SGD", "Adagrad"} or script.calls("clip_grad_norm_", "clip_grad_value_"):
        raise NoEdit
    tables = script.calls_at(at, "functional.embedding", "functional.embedding_bag")
    for site in script.calls_at(at):
        file, layer = traced(script, site.file, site.call.func)
        if isinstance(layer, cst.Call) and file.is_named(layer.func, "nn.Embedding", "nn.EmbeddingBag"):
            tables += [Site(file, layer)] if (file, layer) not in tables else []
    tables = tables or [the(script.calls("nn.Embedding", "nn.EmbeddingBag"))]
    return together(set_argument(script, site, "sparse", True) for site in tables)


MAKERS: dict[str, Maker] = {
    "anomaly_detection": _anomaly_detection,
    "deterministic": _deterministic,
    "cudnn_benchmark": _cudnn_benchmark,
    "threads": partial(_call, "torch", "set_num_threads", Setting.THREADS),
    "matmul_precision": partial(_call, "torch", "set_float32_matmul_precision", Setting.MATMUL_PRECISION),
    "flush_denormal": partial(_call, "torch", "set_flush_denormal", ""),
    "validate_args": partial(
        _call, "torch", "distributions.Distribution.set_default_validate_args", Setting.VALIDATE_ARGS
    ),
    "gc_threshold": partial(_call, "gc", "set_threshold", ""),
    "gc_freeze": _gc_freeze,
    "gc_collect": partial(_remove_calls, "gc.collect"),
    "empty_cache": _empty_cache,
    "progress_bar": _progress_bar,
    "num_workers": partial(_loader, "num_workers"),
    "persistent_workers": partial(_loader, "persistent_workers"),
    "prefetch_factor": partial(_loader, "prefetch_factor"),
    "pin_memory": partial(_loader, "pin_memory"),
    "non_blocking": _non_blocking,
    "find_unused_parameters": _find_unused_parameters,
    "sparse": _sparse,
}
