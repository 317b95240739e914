"""What torch and NVML say of a GPU: its name, its memory and its utilisation."""

from __future__ import annotations

import sys
from typing import Any, Callable

from .interrupts import ignoring
from .schema import Counter, Setting

_MEMORY = {
    Counter.DEVICE_MEMORY_BYTES: "allocated_bytes.all.current",
    Counter.DEVICE_PEAK_BYTES: "allocated_bytes.all.peak",
    Counter.DEVICE_RESERVED_BYTES: "reserved_bytes.all.current",
    Counter.DEVICE_ALLOCATIONS: "segment.all.allocated",
    Counter.DEVICE_RETRIES: "num_alloc_retries",
}
# NVML averages over up to a second itself.
_UTILISATION_EVERY_S = 1.0


class DeviceCounters:
    def __init__(self, cuda: Any, index: int, clock: Callable[[], float]) -> None:
        self._cuda, self._index, self._clock = cuda, index, clock
        self._properties = cuda.get_device_properties(index)
        self._utilisation_due = 0.0
        self._has_nvml = True

    def settings(self) -> dict[str, Any]:
        return {Setting.GPU_NAME: str(self._properties.name), Setting.GPU_MEMORY_BYTES: self._properties.total_memory}

    def read(self) -> dict[str, float]:
        memory, now = self._cuda.memory_stats(self._index), self._clock()
        counters = {name: memory[key] for name, key in _MEMORY.items() if key in memory}
        if self._has_nvml and now >= self._utilisation_due:
            self._utilisation_due = now + _UTILISATION_EVERY_S
            with ignoring(Exception):  # nvidia-ml-py is not installed, or the driver will not say, as under MIG.
                counters[Counter.DEVICE_UTILISATION] = self._utilisation() / 100
            self._has_nvml = Counter.DEVICE_UTILISATION in counters
        return counters

    def _utilisation(self) -> float:
        """NVML numbers GPUs by their place on the bus, and CUDA by their speed. torch takes the two to be the same."""
        nvml, uuid = sys.modules.get("pynvml"), getattr(self._properties, "uuid", None)
        if nvml is None or uuid is None or sys.modules["torch"].version.hip:
            return float(self._cuda.utilization(self._index))
        nvml.nvmlInit()
        return float(nvml.nvmlDeviceGetUtilizationRates(nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")).gpu)
