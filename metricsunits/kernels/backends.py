"""Which back end measures which array."""

import functools
import logging
import os
import sys
from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from typing import Any, ClassVar

from metricsunits.errors import UsageError, first_line
from metricsunits.kernels.forms import is_tensor
from metricsunits.kernels.meter import Baseline, Measured, Meter, Names, OnDevice, Unavailable, Wanted
from metricsunits.kernels.numpy.meter import NumpyMeter

VARIABLE = "METRICSUNITS_KERNEL"
NAMES = ("native", "numpy", "torch", "triton")

_log = logging.getLogger(__name__)


class Backends:
    """By default the native kernel takes what is on the host, Triton what it can of a GPU's, and torch the rest."""

    def __init__(self) -> None:
        self.forced = os.environ.get(VARIABLE, "").strip().lower()
        if self.forced not in ("", *NAMES):
            raise UsageError(f"{VARIABLE} is one of {', '.join(NAMES)}, not {os.environ[VARIABLE]!r:.60}")
        self._uses_devices = self.forced in ("", "torch", "triton")
        fused = _triton_meter(is_forced=True) if self.forced == "triton" else None
        self.treats_cpu_as_device = self.forced == "torch" or bool(fused and fused.DEVICE_TYPE == "cpu")

    def on_device(self, value: Any) -> bool:
        """Whether `value` is for `device_meter`. The others would measure a copy of it on the host."""
        if not (self._uses_devices and is_tensor(value)):
            return False
        try:
            return self.treats_cpu_as_device if value.is_cpu else not value.is_meta
        except Exception:  # A subclass may raise anything. The host's meter then refuses it alone.
            return False

    def is_capturing(self) -> bool:
        """Whether a CUDA graph is being captured. Its replays would run our kernels on memory that is long freed."""
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())

    def host_meter(self, keeps_copies: bool) -> Meter:
        return (NumpyMeter if self.forced == "numpy" else _NativeOrNumpy)(keeps_copies)

    def device_meter(self, keeps_copies: bool) -> Meter:
        from metricsunits.kernels.torch.dispatch import DeviceMeter

        has_gpu = not self.forced and sys.modules["torch"].cuda.is_initialized()
        fused = _triton_meter(is_forced=bool(self.forced)) if has_gpu or self.forced == "triton" else None
        return DeviceMeter(keeps_copies, self.host_meter, fused)


@functools.cache
def _triton_meter(*, is_forced: bool) -> Any:
    """None where Triton cannot be had. That is worth a warning if it was asked for, or is there but broken."""
    try:
        if not (is_forced or find_spec("triton")):
            return None
        from metricsunits.kernels.triton.meter import TritonMeter
    except Exception as error:
        _log.warning(
            "cannot load Triton (%s); tensors are measured without it, which is slower", first_line(error)
        )
        return None
    return TritonMeter


class _NativeOrNumpy(Meter):
    """The native kernel while it can be had. After that NumPy goes on, from the same baselines."""

    _gave_up: ClassVar[bool] = False

    def __init__(self, keeps_copies: bool) -> None:
        super().__init__(keeps_copies)
        self._meter: Any = NumpyMeter(keeps_copies)
        if not self._gave_up:
            try:
                from metricsunits.kernels.native.meter import NativeMeter

                self._meter = NativeMeter(keeps_copies)
            except Unavailable as error:
                self._give_up(error)
            except Exception as error:  # A broken llvmlite raises OSError or RuntimeError, too.
                self._give_up(f"cannot import llvmlite ({first_line(error)})")

    @classmethod
    def _give_up(cls, cause: object) -> None:
        if not cls._gave_up:
            cls._gave_up = True
            _log.warning("%s; arrays are measured with NumPy instead, which is slower", cause)

    def measure(
        self, names: Names, values: Sequence[Any], wanted: Wanted = Wanted.ROWS
    ) -> Measured | OnDevice:
        try:
            return self._meter.measure(names, values, wanted)
        except Unavailable as error:
            self._give_up(error)
            self._meter = NumpyMeter(self.keeps_copies, self._meter.baselines())
            return self._meter.measure(names, values, wanted)

    def measure_known(self, values: tuple[Any, ...], wanted: Wanted) -> Measured | None:
        return self._meter.measure_known(values, wanted)  # type: ignore[no-any-return]

    def forget(self, name: Hashable) -> None:
        self._meter.forget(name)

    def baselines(self) -> dict[Hashable, Baseline]:
        return dict(self._meter.baselines())
