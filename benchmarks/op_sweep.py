"""Times every op family against eager PyTorch, at a small and a large size, through each backend.

A figure is sheave's least time over PyTorch's, so below 1 is faster. The answers are compared first.
"""

import argparse
import collections
import ctypes
import inspect
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from op_cases import FAMILIES, INPUTS, WEIGHTS, Op
from torch.utils import _pytree as pytree

SIZES = {"small": 32, "large": 1024}
SECONDS_PER_TIMING = 0.01
LIMIT = 2


def keep_freed_memory() -> None:
    """Otherwise glibc unmaps each large result, and eager would be charged for faulting its pages in again."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 1 << 30)
    libc.mallopt(mmap_max, 0)


class Case(torch.nn.Module):
    def __init__(self, op: Op, folder: Path, n: int) -> None:
        super().__init__()
        self.op = op
        self.operands: list[str] = getattr(op, "operands", None) or list(inspect.signature(op).parameters)
        self.files = []
        for name in self.operands:
            file = folder / f"{name}.npy"
            if not file.exists():
                np.save(file, (INPUTS | WEIGHTS)[name](n).numpy())
            if name in WEIGHTS:
                self.register_buffer(name, torch.from_numpy(np.load(file)))
            else:
                self.files.append(file)
        self.arrays = [np.load(file) for file in self.files]
        self.inputs = tuple(torch.tensor(array) for array in self.arrays)

    def arguments(self, inputs: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        given = iter(inputs)
        return [self.get_buffer(name) if name in WEIGHTS else next(given) for name in self.operands]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return list(pytree.tree_leaves(self.op(*self.arguments(inputs))))

    def export(self, path: Path) -> None:
        program = torch.export.export(self, self.inputs)
        program.example_inputs = None
        torch.export.save(program, path)

    def eager_seconds(self) -> tuple[float, float]:
        """Of copying the inputs, as the runtime does at each call, and of the op after that."""
        arguments = self.arguments(self.inputs)
        copies: list[float] = []
        calls: list[float] = []
        while len(calls) < 4 or sum(calls[1:]) + sum(copies) < SECONDS_PER_TIMING:
            start = time.perf_counter()
            for tensor, array in zip(self.inputs, self.arrays, strict=True):
                np.copyto(tensor.numpy(), array)
            copied = time.perf_counter()
            self.op(*arguments)
            calls.append(time.perf_counter() - copied)
            copies.append(copied - start)
        return min(copies), min(calls)

    def agrees_with(self, outputs: Path) -> bool:
        for position, expected in enumerate(self(*self.inputs)):
            got, want = torch.from_numpy(np.load(outputs / f"0_{position}.npy")).double(), expected.double()
            tolerance = 1e-2 if expected.dtype == torch.half else 1e-4 * expected.is_floating_point()
            scale = float(want.abs().mean().nan_to_num(0, 0))
            if got.shape != want.shape or not got.allclose(want, tolerance, tolerance * scale, equal_nan=True):
                return False
        return True


def measure(name: str, op: Op, size: str, options: argparse.Namespace, scratch: Path) -> tuple[float, list[float]]:
    """Eager's seconds and each backend's ratio, which is NaN for a wrong answer."""

    def sheave(*arguments: object) -> bytes:
        return subprocess.check_output([options.sheave, *map(str, arguments)])

    folder = Path(options.cache or scratch, size)
    folder.mkdir(parents=True, exist_ok=True)
    case, source, program = Case(op, folder, SIZES[size]), folder / f"{name}.pt2", scratch / "model.pte"
    if not source.exists():
        case.export(source)
    copying, eager = case.eager_seconds()
    runs = min(max(int(SECONDS_PER_TIMING / (copying + eager)), 4), 500)
    ratios: dict[bytes, float] = {}
    found = []
    for backend in options.backends.split(","):
        sheave("lower", source, "-o", program, "--backends", backend)
        if (lowered := program.read_bytes()) not in ratios:
            call = [program, *case.files, "--threads", options.threads]
            right = options.no_check or name.startswith("rand")
            if not right:
                sheave("run", *call, "-o", scratch / "out")
                right = case.agrees_with(scratch / "out")
            timed = sheave("bench", *call, "--runs", runs, "--json")
            # A model copies its inputs once and not for each op. At the small size, Python cannot time that.
            seconds = json.loads(timed)["min_ms"] / 1e3 - (copying if size == "large" else 0)
            ratios[lowered] = max(seconds, 0) / eager if right else float("nan")
        found.append(ratios[lowered])
    return eager, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sheave", help="the command")
    parser.add_argument("names", nargs="*", help="families or cases to time (default: all)")
    parser.add_argument("--backends", default="portable,cpu", help="each is timed alone")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="where to keep the exports between runs")
    parser.add_argument("--no-check", action="store_true", help="do not compare the answers")
    options = parser.parse_intermixed_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    backends = options.backends.split(",")
    print(f"{'':28}", *(f"{size + ' ' + who:>15}" for size in SIZES for who in ("eager us", *backends)))
    within: collections.Counter[str] = collections.Counter()
    cases = {
        name: op
        for family, members in FAMILIES.items()
        for name, op in members.items()
        if not options.names or {family, name} & set(options.names)
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, op in cases.items():
            figures = []
            for size in SIZES:
                eager, ratios = measure(name, op, size, options, Path(scratch))
                figures += [eager * 1e6, *ratios]
                within.update({f"{size} {who}": int(x <= LIMIT) for who, x in zip(backends, ratios, strict=True)})
            print(f"{name:28}", *(f"{figure:15.2f}" for figure in figures), flush=True)
    print(f"Of {len(cases)} cases, within {LIMIT}x:", ", ".join(f"{count} {what}" for what, count in within.items()))


if __name__ == "__main__":
    main()
