"""IOBinding: the places where a run finds its inputs and leaves its outputs."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ._values import OrtValue, moved, new_tensor, place


class IOBinding:
    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # memory to write, or the device for new
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory stays the caller's, and must outlive the runs."""
        device = place(device_type, device_id)
        self._inputs[name] = OrtValue(new_tensor(device, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes new memory on that device."""
        device = place(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are to be provided with `buffer_ptr`")
        else:
            self._outputs[name] = OrtValue(new_tensor(device, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order of binding."""
        if not self._outputs.keys() <= self._results.keys():
            raise RuntimeError("there are no outputs before run_with_iobinding()")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        held = [moved(value._held, "cpu") for value in self.get_outputs()]
        return [None if value is None else value.copy() for value in held]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run waits by itself for CUDA's default stream."""

    def synchronize_outputs(self) -> None:
        """Outputs are complete when a run returns."""
