"""The words for what a line does, on built inspections."""

import pytest
from built import FILE, inspected, operator, recorded, spend
from built_parts import FORWARD

from torchwhy.analysis.account import account
from torchwhy.analysis.inside import Inside
from torchwhy.model.inspection import Callee, Looks, Value

LINE = "output = work(batch)"


def words(**seen):
    run = recorded(spend(FORWARD, 50, LINE), inspect=inspected(LINE, **seen))
    (work,) = [one for one in Inside(run).users_lines() if one.frame.file == FILE]
    return account(work)


@pytest.mark.parametrize(
    ("uses", "name"), [({"torch.cdist"}, "torch.cdist"), ({"torch.cdist", "torch.topk"}, "a function of torch")]
)
def test_a_decorators_wrapper_is_not_given_as_the_callee(uses, name):
    wrapper = Callee("torch.utils.wrapper", builds=False, calls=1, seconds=0.001, looks=Looks())
    assert words(callees=(wrapper,), uses=frozenset(uses)) == f"calls {name}"


@pytest.mark.parametrize(("name", "converts"), [("tuple", False), ("numpy.array", True)])
def test_an_array_is_not_said_to_be_made_by_tuple(name, converts):
    image = Value("image", "numpy.ndarray", "float32", (64, 64))
    said = words(uses=frozenset({name}), looks=Looks(gives=(image,)))
    assert said.startswith("converts") == (name in said) == converts


def test_an_operator_that_reads_as_a_word_has_brackets():
    assert words(operators=(operator("to", (64, 8)),)).startswith("does to() on 64 × 8")


@pytest.mark.parametrize(("differ", "which"), [(False, ""), (True, ", one of them")])
def test_a_shape_is_given_for_all_the_calls_only_if_they_were_alike(differ, which):
    calls = operator("tanh", (64, 8), calls=4)._replace(shapes_differ=differ)
    assert words(operators=(calls,)).startswith(f"does 4 calls of tanh{which} on 64 × 8")
