"""Tell the slow ways of handling data from the sound uses of the same functions."""

import ast
import math

from ...model.inspection import Callee, Value
from .usage import MANY, NOTABLE, Usage, called_name, is_one_of

FRAME_READS = ("pandas.*Indexer.__getitem__", "pandas.Series.__getitem__", "pandas.DataFrame.__getitem__")
TOKENIZING = tuple(f"transformers.*Tokenizer*.{name}" for name in ("__call__", "encode", "encode_plus"))
LONG = 100
LARGE = 1000
_HASHABLE = ("str", "int", "bytes", "tuple", "numpy.int64", "numpy.int32", "numpy.str_", "pathlib.PosixPath")
_RESIZING = ("PIL.*.resize", "torchvision.Resize", "torchvision.resize")
_FRACTION = 4


def _repeats(different: int | None, callee: Callee) -> bool:
    return different is not None and 0 < different <= callee.looks.times // 2


def _parts(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]


def _is_constant(node: ast.expr, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value == value


def grows(usage: Usage) -> bool:
    """Whether it joins more to what it made before, and nothing needs the whole meanwhile, as a decoder would."""
    work = usage.work
    if work is None:
        return False
    grown = {first.name for line in work.own for first, _ in line.grown}
    before = {value.name: value.size for value in reversed(usage.given)}
    for value in usage.gives:
        if value.name in grown or (work.main.turns >= MANY and value.size > before.get(value.name, math.inf)):
            lines = work.inspection.lines if "." in value.name else usage.others
            busy = [one for one in lines if one not in work.own and one.runs > work.runs / 2]
            read = {one.name for line in busy if line.operators or line.callees for one in line.looks.given}
            reads = sum(
                ast.unparse(node) == value.name for node in usage.nodes if isinstance(node, ast.Name | ast.Attribute)
            )
            return value.name not in read and reads == 2  # Once on each side.
    return False


def searches_an_array(usage: Usage) -> bool:
    """Whether it tests one long array for equality with a single value again and again, and gives little of it."""
    tests = [node for node in usage.nodes if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq)]
    for sides in ([usage.value(node.left), usage.value(node.comparators[0])] for node in tests):
        sizes = sorted(value.size if value and value.is_array else 0 for value in sides)
        if usage.runs >= MANY and sizes[0] <= 1 and sizes[1] >= 10 * LARGE:
            return _FRACTION * sum(value.size for value in usage.gives) < sizes[1]
    return False


def keeps_a_few(usage: Usage, *functions: str) -> bool:
    """Whether it cuts one end off their result, and gives far less than they work on."""
    cuts = [part for index in usage.indices(*functions) for part in _parts(index) if isinstance(part, ast.Slice)]
    whole = [value.size for value in usage.given if value.is_array]
    whole += [math.prod(one.largest) for one in usage.ran(*functions)]
    kept = sum(value.size for value in usage.gives)
    an_end = any(
        (cut.upper and not cut.lower) or (isinstance(cut.lower, ast.UnaryOp) and not cut.upper) for cut in cuts
    )
    return an_end and 0 < _FRACTION * kept <= max(whole, default=0)


def applies_by_row(usage: Usage) -> bool:
    """Not if the time is in what is applied."""
    others_s = sum(one.seconds for one in usage.callees if not one.name.startswith("pandas."))
    quick = usage.work is None or others_s <= NOTABLE * usage.work.all_seconds
    return quick and usage.passes("apply", "axis", 1, "columns")


def parses_single_dates(usage: Usage) -> bool:
    if any(value.kind == "str" for one in usage.often("pandas.to_datetime") for value in one.looks.given):
        return not usage.reads("pandas.Series", "list") and not usage.called("pandas.DataFrame.__getitem__")
    applied = [ast.unparse(call.args[0]) for call in usage.calls("apply", "map") if call.args]
    on_a_column = "pandas.DataFrame.apply" not in usage.uses
    return on_a_column and "pandas.to_datetime" in usage.uses and any(one.endswith("to_datetime") for one in applied)


def filters_by_key(usage: Usage) -> bool:
    masks = [_parts(node.slice)[0] for node in usage.nodes if isinstance(node, ast.Subscript)]
    tests = [node for node in masks if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq)]
    by_key = any(not isinstance(test.comparators[0], ast.Constant) for test in tests)
    return by_key and usage.runs >= MANY and bool(usage.reads("pandas.DataFrame", "pandas.Series", size=LARGE))


def converts_whole_frame(usage: Usage) -> bool:
    rows = {value.shape[0] for value in usage.reads("pandas.DataFrame", size=LARGE) if value.shape}
    arrays = [value for one in usage.often("pandas.*.values", "pandas.*.to_numpy") for value in one.looks.gives]
    return bool(usage.indices("values", "to_numpy")) and any(one.shape and one.shape[0] in rows for one in arrays)


def reads_single_rows(usage: Usage) -> bool:
    """By one key each time, and not by a mask, a list or a slice."""
    singles = usage.often(*FRAME_READS[:2])
    keys = [value for one in singles for value in one.looks.given if not value.kind.endswith("Indexer")]
    results = [value for one in singles for value in one.looks.gives]
    sliced = any(isinstance(node, ast.Slice) and (node.lower or node.upper) for node in usage.nodes)
    several = any(one.kind in ("list", "slice") or one.is_array for one in keys)
    return (
        bool(results)
        and not (sliced or several)
        and all(one.size < LARGE and len(one.shape or ()) < 2 for one in results)
    )


def chooses_from_list(usage: Usage) -> bool:
    lists = (one for one in usage.arguments("choice") if one.kind in ("list", "tuple"))
    return not usage.passes("choice", "p") and any(one.size >= LONG for one in lists)


def chooses_by_weights(usage: Usage) -> bool:
    weighted = usage.passes("choice", "p") and not usage.passes("choice", "replace", False)
    return weighted and usage.runs >= MANY and any(value.size >= LARGE for value in usage.given)


def rereads_archive(usage: Usage) -> bool:
    return any(_repeats(one.looks.results, one) for one in usage.called("numpy.NpzFile.__getitem__"))


def loads_for_a_slice(usage: Usage) -> bool:
    """Of rows, since a slice of columns touches the whole file."""
    loaded = [one for call in usage.called("numpy.load") for one in call.looks.gives if one.kind == "numpy.ndarray"]
    whole = max((one.size for one in loaded if one.dtype != "object"), default=0)
    firsts = [_parts(index)[0] for index in usage.indices("load")]
    rows = any(isinstance(one, ast.Name) or (isinstance(one, ast.Slice) and one.upper) for one in firsts)
    return rows and whole >= max(LONG * LARGE, _FRACTION * sum(value.size for value in usage.gives))


def _is_searched(value: Value | None) -> bool:
    return value is not None and value.kind in ("list", "tuple") and value.size >= LONG and value.dtype in _HASHABLE


def tests_membership(usage: Usage) -> bool:
    tests = (node for node in usage.nodes if isinstance(node, ast.Compare))
    searched = [usage.value(one.comparators[0]) for one in tests if isinstance(one.ops[0], ast.In | ast.NotIn)]
    return usage.is_untimed and any(map(_is_searched, searched))


def looks_up_positions(usage: Usage) -> bool:
    """`scores.index(max(scores))` is of another list each time."""
    lists = (value for one in usage.often("list.index", "tuple.index") for value in one.looks.given)
    return any(map(_is_searched, lists)) and usage.uses.isdisjoint(("max", "min"))


def pops_the_front(usage: Usage) -> bool:
    at_front = any(call.args and _is_constant(call.args[0], 0) for call in usage.calls("pop"))
    return at_front and bool(usage.reads("list", size=LARGE))


def samples_a_deque(usage: Usage) -> bool:
    sampled = usage.arguments("sample", "choices", "choice")
    return any(one.kind == "collections.deque" and one.size >= 10 * LARGE for one in sampled)


def sums_lists(usage: Usage) -> bool:
    starts = [one for call in usage.calls("sum") for one in (*call.args[1:], *(key.value for key in call.keywords))]
    return any(isinstance(start, ast.List) for start in starts)


def copies_records(usage: Usage) -> bool:
    """Not a model or its weights."""
    copied = [one.looks.given[0] for one in usage.often("copy.deepcopy") if one.looks.given]
    return any(one.kind in ("list", "dict") and one.dtype not in ("", "torch.Tensor") for one in copied)


def _shrinking(callee: Callee) -> tuple[Value, float] | None:
    """The image that it is given, and how many times shorter both its sides become."""
    ends = callee.looks.given, callee.looks.gives
    before, after = ([one for one in values if one.kind.startswith("PIL.") and one.shape] for values in ends)
    if not (before and after and is_one_of(callee.name, _RESIZING)):
        return None
    sides = zip(before[0].shape or (), after[0].shape or (), strict=False)
    return before[0], min(old / max(new, 1) for old, new in sides)


def decodes_to_shrink(usage: Usage) -> bool:
    callees = [*usage.callees, *(one for line in usage.others for one in line.callees)]
    jpegs = {value.shape for one in usage.callees for value in one.looks.given if value.kind == "PIL.JpegImageFile"}
    shrunk = any(image.shape in jpegs and times >= 2 for image, times in filter(None, map(_shrinking, callees)))
    return shrunk and not any(one.name.endswith((".draft", ".crop")) for one in callees)


def shrinks_far(usage: Usage) -> bool:
    """Only an image that is decoded already, since `resize` decodes any other."""
    shrunk = filter(None, map(_shrinking, usage.called("PIL.Image.resize")))
    return any(times >= _FRACTION for _, times in shrunk) and not usage.passes("resize", "reducing_gap")


def reopens_hdf5(usage: Usage) -> bool:
    return any(_repeats(one.looks.inputs, one) for one in usage.often("h5py.File"))


def looks_up_one_dataset(usage: Usage) -> bool:
    lookups = (node for node in usage.nodes if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant))
    files = [value for node in lookups if (value := usage.value(node.value))]
    reopened = any("h5py.File" in line.uses and line.runs > usage.runs / 2 for line in usage.others)
    return usage.runs >= MANY and not reopened and any(one.kind in ("h5py.File", "h5py.Group") for one in files)


def loads_a_tokenizer(usage: Usage) -> bool:
    owners = [
        name for _, name in usage.evidence.syntax.calls(usage.frame) if name[-1] in ("from_file", "from_pretrained")
    ]
    return usage.in_steps and any(one[0] in ("tokenizers", "transformers") and "Tokenizer" in one[-2] for one in owners)


def tokenizes_single_texts(usage: Usage) -> bool:
    kinds = {value.kind for one in usage.often(*TOKENIZING) for value in one.looks.given}
    return "str" in kinds and kinds.isdisjoint(("list", "tuple"))


def converts_list_of_arrays(usage: Usage) -> bool:
    makers = [called_name(node) for node in usage.nodes if called_name(node).lower().endswith("tensor")]
    return any(one.kind in ("list", "tuple") and one.dtype == "numpy.ndarray" for one in usage.arguments(*makers))


def indexes_an_identity(usage: Usage) -> bool:
    return any(
        not isinstance(index, ast.Slice | ast.Tuple | ast.Constant) for index in usage.indices("eye", "identity")
    )


def counts_one_by_one(usage: Usage) -> bool:
    nodes = usage.evidence.code.nodes(usage.frame.file)
    adds = [node for node in nodes if isinstance(node, ast.AugAssign) and node.lineno == usage.frame.line]
    by_one = any(isinstance(one.target, ast.Subscript) and _is_constant(one.value, 1) for one in adds)
    return by_one and any(not one.largest for one in usage.ran("add_", times=4 * MANY))
