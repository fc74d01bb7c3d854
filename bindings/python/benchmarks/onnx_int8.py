"""ONNX Runtime's static INT8, in several settings, for `int8_accuracy.py`."""

import itertools
import logging
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import quantization


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Any]) -> None:
        self.batches = ({"data": batch} for batch in batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.batches, None)


def quantize(source: str, target: str, batches: Iterable[Any], **settings: Any) -> None:
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        target, target, Samples(batches), activation_type=unsigned, **settings
    )


def main(prefix: str) -> None:
    calibration, samples = (
        np.load(f"{prefix}-{kind}.npy")[:, None] for kind in ("calibration", "samples")
    )
    target, results = f"{prefix}-int8.onnx", {}
    for per_channel, only_products in itertools.product([False, True], repeat=2):
        operators = ["Conv", "MatMul", "Gemm"] if only_products else None
        quantize(
            f"{prefix}.onnx",
            target,
            calibration,
            per_channel=per_channel,
            op_types_to_quantize=operators,
        )
        session = onnxruntime.InferenceSession(target, providers=["CPUExecutionProvider"])
        name = "ONNX Runtime" + ", per channel" * per_channel + ", products only" * only_products
        results[name] = np.concatenate([session.run(None, {"data": x})[0] for x in samples])
    np.savez(f"{prefix}-onnxruntime.npz", **results)


if __name__ == "__main__":
    main(sys.argv[1])
