"""How each option that may speed up a sound script is written."""

from functools import partial

import libcst as cst

from ..analysis.opportunities import HAVE_FUSED_KERNELS
from ..probe.schema import Origin, Setting, Work
from .edit import Edit, insert_after, insert_before, put, rewrite, spelt, together, wrap
from .file import NoEdit, argument, inside, keyword, literal, positional, text, the, walk
from .imports import name_for
from .models import forward_pass, optimizers, trained
from .script import Script, Site
from .settings import Maker
from .spaced import SHOWS
from .trainers import has_option, in_trainer
from .values import entry, set_argument, source_of, traced

_FIRST_COMPILE = (2, 0)
_FIRST_COMPILE_IN_PLACE = (2, 2)
# It refuses a weight that is not contiguous, and a rerun ends before the last save would show that.
_SAVE_AS_SAFETENSORS = ("save_file", "save_model", "save_pretrained", "save_state", "push_to_hub")
_FOREACH = ("Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop", "SGD")


def _fitted(script: Script) -> tuple[Site, cst.BaseExpression] | None:
    """Lightning's call of `fit`, and the module that it is given."""
    if not script.framework.fits_a_module:
        return None
    site = script.made(Origin.FIT, "fit")
    if (module := argument(site.call, "model", 0)) is None:
        raise NoEdit
    return site, module


def _compile(script: Script, _value: bool, _at: object) -> Edit:
    own = [site for site in script.calls("compile") if _compiles_a_model(site)]
    if own:  # The script has its own way to ask for it.
        file, call = own[0]
        condition = next((one for one in file.outwards(call) if isinstance(one, cst.If | cst.IfExp)), None)
        if condition is None or condition.body not in file.outwards(call) or not _only_compiles(own[0], condition):
            raise NoEdit
        return source_of(script, file, condition.test, condition).set(True)
    if script.run.torch_release < _FIRST_COMPILE:
        raise NoEdit
    if has_option(script, "compile"):
        return in_trainer(script, "compile", True)
    if fitted := _fitted(script):  # Its `training_step` need not go through `__call__`.
        (file, _), module = fitted
        torch, importing = name_for(file, "torch")
        return (
            put(file, module, f"{torch}.compile({text(module)})", f"give fit {torch}.compile({text(module)})")
            + importing
        )
    if script.run.torch_release < _FIRST_COMPILE_IN_PLACE:
        raise NoEdit
    return together(insert_after(one.file, one.statements[-1], f"{one.name}.compile()") for one in trained(script))


def _only_compiles(site: Site, condition: cst.If | cst.IfExp) -> bool:
    """Beside that, its branches may print, or keep the model as it was."""
    file, models = site.file, [text(one) for one in positional(site.call)[:1]]

    def belongs(value: cst.CSTNode | None) -> bool:
        if isinstance(value, cst.Call):
            compiles = file.is_named(value.func, "compile") and _compiles_a_model(Site(file, value))
            return compiles or file.is_named(value.func, *SHOWS)
        return value is not None and text(value) in models

    if isinstance(condition, cst.IfExp):
        return belongs(condition.body) and belongs(condition.orelse)
    statements = [one for one in walk(condition) if isinstance(one, cst.BaseSmallStatement)]
    return all(isinstance(one, cst.Expr | cst.Assign) and belongs(one.value) for one in statements)


def _compiles_a_model(site: Site) -> bool:
    is_method = isinstance(site.call.func, cst.Attribute) and all(one.keyword for one in site.call.args)
    return is_method or site.file.is_named(site.call.func, "torch.compile")


def _optimizer(way: str, classes: tuple[str, ...], script: Script, _value: bool, _at: object) -> Edit:
    sites = optimizers(script, *classes)
    if (
        not sites
        and way == "fused"
        and str(script.run.settings.get(Setting.ARGS_OPTIM)).lower().endswith("adamw_torch")
    ):
        return in_trainer(script, "fused_optimizer", True)
    return together(_pass_to_optimizer(script, site, way) for site in sites)


def _pass_to_optimizer(script: Script, site: Site, way: str) -> Edit:
    """torch refuses to have both `fused` and `foreach`, or either with `differentiable`."""
    if way == "fused" and (widened := _not_only_on_a_gpu(script, site)):
        return widened
    if keyword(site.call, "differentiable") or (way == "foreach" and entry(script, site, "fused")):
        raise NoEdit
    if way == "fused" and (given := keyword(site.call, "foreach")) and literal(given) is not False:
        new = {"keyword": cst.Name("fused"), "value": cst.Name("True")}
        words = "pass fused=True in place of foreach"
        return rewrite(site.file, site.file.parents[given], lambda old: old.with_changes(**new), words)
    return set_argument(script, site, way, True)


def _not_only_on_a_gpu(script: Script, site: Site) -> Edit | None:
    """A script from before CPUs had fused kernels asks for them `if available and device == "cuda"`."""
    for star in (one.value for one in site.call.args if one.star):
        file, choice = traced(script, site.file, star)
        if isinstance(choice, cst.IfExp) and isinstance(choice.body, cst.Call) and keyword(choice.body, "fused"):
            file, test = traced(script, file, choice.test)
            if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And):
                sides = (test.left, test.right)
                kept = the([one for one in sides if "cuda" not in map(literal, inside(one, cst.SimpleString))])
                return put(file, test, text(kept), "use the fused optimizer on the CPU too")
    return None


def _autocast(script: Script, _value: str, _at: object) -> Edit:
    if has_option(script, "autocast"):
        edit = in_trainer(script, "autocast", True)
        needs_cpu = Setting.ARGS_USE_CPU in script.run.settings and not script.run.on_accelerator
        return edit + in_trainer(script, "use_cpu", True) if needs_cpu else edit
    if script.calls("autocast", "GradScaler") or not script.framework.is_plain:  # It has its own way to choose.
        raise NoEdit
    file, statements = forward_pass(script)
    torch, importing = name_for(file, "torch")
    device = spelt(file, str(script.run.work.get(Work.DEVICE, "cpu")).partition(":")[0])
    return wrap(file, statements, f"with {torch}.autocast({device}, dtype={torch}.bfloat16)") + importing


def _channels_last(script: Script, _value: bool, _at: object) -> Edit:
    """A convolution gives its output the layout of its weight, so the batches need no change."""
    if any(one.attr.value == "channels_last" for file in script.files.values() for one in file.all(cst.Attribute)):
        raise NoEdit
    if script.calls(*_SAVE_AS_SAFETENSORS):
        raise NoEdit
    if (fitted := _fitted(script)) and isinstance(fitted[1], cst.Name):
        (file, call), module = fitted
        torch, importing = name_for(file, "torch")
        code = f"{text(module)}.to(memory_format={torch}.channels_last)"
        return insert_before(file, file.statement(call), code) + importing
    edit, imports = Edit(), {}
    for file, name, statements in trained(script):
        torch, imports[file] = name_for(file, "torch")
        # Before any wrapper, such as DDP, has taken note of the weights' strides.
        edit += insert_after(file, statements[0], f"{name}.to(memory_format={torch}.channels_last)")
    return edit + together(imports.values())


def _nan_filter(script: Script, value: bool, _at: object) -> Edit:
    return in_trainer(script, "logging_nan_inf_filter", value)


OPPORTUNITIES: dict[str, Maker] = {
    "compile": _compile,
    "fused_optimizer": partial(_optimizer, "fused", tuple(sorted(HAVE_FUSED_KERNELS))),
    "foreach_optimizer": partial(_optimizer, "foreach", _FOREACH),
    "autocast": _autocast,
    "channels_last": _channels_last,
    "logging_nan_inf_filter": _nan_filter,
}
