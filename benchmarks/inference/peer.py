"""Holds one peer runtime with one model loaded.

It prints a line of JSON once it has loaded, and a median time for each number of runs that it then reads.
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]
Load = Callable[[Path, list[np.ndarray], int], Call]


def onnx_runtime() -> Load:
    import onnxruntime

    def load(path: Path, inputs: list[np.ndarray], threads: int) -> Call:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feed = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
        names = [session.get_outputs()[0].name]
        return lambda: session.run(names, feed)[0]

    return load


def openvino() -> Load:
    # The package's model converter reports usage when it is imported, and is not needed.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    def load(path: Path, inputs: list[np.ndarray], threads: int) -> Call:
        config = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return load


def executorch() -> Load:
    import torch
    from executorch.extension.pybindings import portable_lib

    def load(path: Path, inputs: list[np.ndarray], threads: int) -> Call:
        portable_lib._unsafe_reset_threadpool(threads)
        module = portable_lib._load_for_executorch(str(path))
        tensors = [torch.from_numpy(array) for array in inputs]
        return lambda: module.forward(tensors)[0]

    return load


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return (time.perf_counter() - start) * 1e3, result


def main() -> None:
    peer, path, threads, answer = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    load = {"onnxruntime": onnx_runtime, "openvino": openvino, "executorch": executorch}[peer]()
    inputs = [np.load(file) for file in sorted(path.parent.glob("in_*.npy"))]
    # Python and the imports are not counted against a peer, nor may it grow unseen into the heap that they freed.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    load_ms, call = timed(lambda: load(path, inputs, threads))
    first_call_ms, output = timed(call)
    np.save(answer, np.asarray(output))
    report = {"load_ms": load_ms, "first_call_ms": first_call_ms, "peak_bytes": memory("VmHWM") - before}
    print(json.dumps(report), flush=True)
    for line in sys.stdin:
        call()
        print(json.dumps(statistics.median(timed(call)[0] for _ in range(int(line)))), flush=True)


if __name__ == "__main__":
    main()
