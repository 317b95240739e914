"""Tell what a plain loop does with gradients off: act or generate, evaluate, or a part of its forward pass."""

from __future__ import annotations

import functools
import sys
from threading import get_ident
from types import FrameType
from typing import Any, Tuple

from ..recorder import Recorder
from ..schema import Section, Work
from .block_watcher import Block, BlockWatcher, rows_of
from .model_calls import ModelCalls
from .patching import Hooks, Patcher
from .stages import StageFinder
from .untraceable import UntraceableHooks

_MOST_BLOCKS = 256
# By then the step watcher has seen what the model is trained on.
_STEPS_TO_SETTLE = 5
_STEPS_OF_A_ROUTINE = 16
_Site = Tuple[int, int]


class NoGradHooks(Hooks):
    def __init__(self, recorder: Recorder, patcher: Patcher, stages: StageFinder, hooks: UntraceableHooks) -> None:
        super().__init__(recorder, patcher)
        torch = self._torch
        self._stages, self._initialisers = stages, torch.nn.init.__file__
        self.model_calls = ModelCalls(recorder, patcher, hooks)
        self.watcher = BlockWatcher(recorder, patcher, self.model_calls)
        self._blocks: dict[_Site, Block] = {}
        self._open: Block | None = None
        self.is_only_sign = False
        """Whether a rollout or an evaluation has shown by nothing but a block without gradients."""
        decorated = torch.no_grad()(lambda: None)
        self._plumbing = {decorated.__code__.co_filename, torch.no_grad.__enter__.__code__.co_filename}
        # `no_grad` calls `set_grad_enabled`. It has no hook of its own, since TorchScript compiles its source.
        self._hook(torch.set_grad_enabled, "__init__")
        self._last_runs: dict[_Site, int] = {}
        self._hook_for_untimed_steps()
        if hasattr(torch, "inference_mode"):
            self._hook(torch.inference_mode, "__enter__")
        patcher.on_undo(self._forget_block)

    def _hook(self, kind: Any, begins: str) -> None:
        """Not with `around`: if the script's signal handler raises in a hook, gradients must not be left off."""
        begin, end, is_enabled = getattr(kind, begins), kind.__exit__, self._torch.is_grad_enabled
        changed, loop = self._patcher.guard("its hook on the gradient mode", self._changed), self._loop

        @functools.wraps(begin)
        def hooked_begin(mode: Any, *args: Any, **kwargs: Any) -> None:
            begin(mode, *args, **kwargs)
            try:
                if loop.stage is None:  # A Trainer says for itself what it is doing.
                    changed(mode)
            except BaseException:
                if not is_enabled():
                    end(mode, None, None, None)
                raise

        @functools.wraps(end)
        def hooked_end(*args: Any, **kwargs: Any) -> None:
            end(*args, **kwargs)
            changed(None)

        self._patcher.replace(kind, begins, hooked_begin)
        self._patcher.replace(kind, "__exit__", hooked_end)

    def _hook_for_untimed_steps(self) -> None:
        """Each update sets the gradient mode twice, so those hooks give way to one that only `no_grad` reaches."""
        patcher, base = self._patcher, self._torch.no_grad.__base__
        if "__new__" not in vars(base):  # Before torch 2.1.
            self._recorder.untimed.is_ruled_out = True
            return
        patcher.lift_when_untimed(self._torch.set_grad_enabled, "__init__")
        patcher.lift_when_untimed(self._torch.set_grad_enabled, "__exit__")
        made = patcher.wrap("its hook on no_grad", base.__new__, bool, None, self._is_routine)
        read, write = lambda: vars(base)["__new__"], functools.partial(setattr, base, "__new__")
        patcher.swap_when_untimed(read, write, staticmethod(made))

    def _is_routine(self) -> bool:
        """Whether this line has made such a block in a recent step, as clipping does. If not, timing resumes."""
        if self._loop.stage is not None:
            return True
        frame, steps = self._outside_plumbing(sys._getframe(2)), self._loop.steps
        site = (id(frame.f_code), frame.f_lasti)
        last = self._last_runs.get(site)
        if last is not None or len(self._last_runs) < _MOST_BLOCKS:
            self._last_runs[site] = steps
        return (last is not None and steps - last <= _STEPS_OF_A_ROUTINE) or self._recorder.untimed.interrupt()

    def _outside_plumbing(self, frame: FrameType) -> FrameType:
        while frame.f_code.co_filename in self._plumbing and frame.f_back is not None:
            frame = frame.f_back
        return frame

    def _changed(self, mode: Any) -> None:
        """`mode` is the context manager that has just been made or entered, if one has."""
        loop = self._loop
        if self._recorder.untimed.on:
            self._recorder.untimed.interrupt()
        if not loop.timeline.current.in_script or loop.thread != get_ident():
            return
        if self._torch.is_grad_enabled():
            if self._open is not None:
                self._end(self._open)
        elif mode is not None and vars(mode).get("prev", self._open is None):
            self._begin(sys._getframe(3))

    def _begin(self, frame: FrameType) -> None:
        plain = self._loop.plain
        plain.note_no_grad()
        frame = self._outside_plumbing(frame)
        site = (id(frame.f_code), frame.f_lasti)
        block = self._blocks.get(site)
        if block is None:
            if len(self._blocks) >= _MOST_BLOCKS:
                return
            block = self._blocks[site] = Block(frame.f_code, early=not self._loop.steps)
            block.in_forward = self.watcher.is_in_a_module(frame)
        if frame.f_code.co_filename == self._initialisers or frame.f_code.co_name == "_load_from_state_dict":
            self._stages.note_new_values()
            return
        if block.in_forward:
            return
        block.note_run(self._loop.steps)
        # At each power of two, since a policy that explores may not call its model at first.
        watch = not block.rows and not block.runs & (block.runs - 1)
        if not (watch or block.rows):
            return
        if self._open is not None or not self._acts(block):
            plain.aside.close()
        self._open = block
        if self._loop.steps:
            plain.aside.open()
        plain.aside.call_on_close(self._forget_block)
        if watch:
            self.watcher.start(block)

    def _forget_block(self) -> None:
        self._open = None
        self.watcher.finish()

    def _end(self, block: Block) -> None:
        self._forget_block()
        plain = self._loop.plain
        if plain.aside.left is None:
            return
        if self._acts(block):
            self.is_only_sign = True
            plain.end_action()
        elif not block.rows or plain.in_pass:
            plain.aside.close()
        elif block.in_each_step:
            plain.aside.close()
            # A teacher or a target network. From now on it costs only the look at its site.
            block.in_forward = self._loop.steps > _STEPS_TO_SETTLE and not plain.in_eval_mode
        else:
            self.is_only_sign |= not plain.in_eval_mode
            # In eval mode, a block's first run may be a final test. What follows it will show.
            plain.end_block(evaluates=block.computes_loss and (block.runs > 1 or not plain.in_eval_mode))

    def _acts(self, block: Block) -> bool:
        plain = self._loop.plain
        if not block.rows or block.computes_loss:
            return False
        generates = block.repeats and (block.draws or block.extends_input)
        if plain.in_pass:  # Anything else there is work on the loader's batch.
            return generates
        if generates:
            return block.early or not plain.in_eval_mode
        # What makes the training data runs before the first step, or all the time. Scoring goes through a data set.
        if block.takes_slices or not (block.early or block.frequent or plain.aside.acting):
            return False
        trained_on = rows_of(self._recorder.fact(Section.WORK, Work.MODEL_INPUTS) or ())
        return 2 * block.rows <= (trained_on or 2) or (block.early and block.repeats)
