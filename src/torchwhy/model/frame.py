import sys
from typing import NamedTuple


class Frame(NamedTuple):
    file: str
    module: str
    """The file's path below `sys.path`, which is the same on every machine."""
    function: str
    line: int
    user: bool
    tensors: bool = False
    """Whether it is a library's and has torch at hand, so that its own time may be torch's arithmetic."""
    drives: bool = False
    """Whether it is a line of the user's that only hands the loop to a library."""

    @property
    def package(self) -> str:
        return self.module.partition("/")[0].removesuffix(".py")

    @property
    def in_torch(self) -> bool:
        return self.module.startswith("torch/")

    @property
    def in_python(self) -> bool:
        """In the standard library, or in code that has no file."""
        return not self.user and (self.module.startswith("<") or self.package in sys.stdlib_module_names)

    @property
    def in_library(self) -> bool:
        """In an installed package other than torch."""
        return not (self.user or self.in_torch or self.in_python)

    @property
    def calls_module(self) -> bool:
        return self.module == "torch/nn/modules/module.py" and self.function.endswith("_call_impl")

    @property
    def in_autograd(self) -> bool:
        return self.module.startswith("torch/autograd/")

    @property
    def in_workers_loop(self) -> bool:
        """A DataLoader's."""
        return self.module == "torch/utils/data/_utils/worker.py"

    @property
    def imports(self) -> bool:
        return self.module.startswith("<frozen importlib")
