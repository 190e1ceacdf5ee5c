"""What each engine wants from a Q/DQ graph. docs/calibration.md gives the reasons."""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    engine: str
    narrow_sums: bool = False  # x86 without VNNI adds pairs of products in 16 bits
    signed: bool = False  # activations are int8, not uint8
    twin: str | None = None  # a target whose graph computes the same numbers

    def code(self, unsigned: int) -> int:
        return unsigned - 128 if self.signed else unsigned


TARGETS = {
    target.name: target
    for target in (
        Target("onnxruntime", "onnxruntime"),
        Target("onnxruntime-arm", "onnxruntime", signed=True, twin="onnxruntime"),
        Target("onnxruntime-avx2", "onnxruntime", narrow_sums=True),
        Target("openvino", "openvino"),
        Target("openvino-avx2", "openvino", narrow_sums=True),
        Target("tensorrt", "tensorrt", signed=True),
    )
}
