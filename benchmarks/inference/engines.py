"""A model's files, and the runtimes that load them."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
PEER_FILES = {"onnxruntime": "model.onnx", "openvino": "model.onnx", "executorch": "xnnpack.pte"}
TOLERANCE = 2e-4


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def seconds_of(*command: str | Path) -> float:
    """The lesser of wall and processor time, so that other work on the machine does not count against a long job."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall, processor = time.perf_counter(), used()
    run(*command)
    return min(time.perf_counter() - wall, used() - processor)


@dataclass
class Model:
    name: str
    batch: int
    cache: Path

    @property
    def folder(self) -> Path:
        return self.cache / f"{self.name}-{self.batch}"

    @property
    def inputs(self) -> list[Path]:
        return sorted(self.folder.glob("in_*.npy"))

    def file(self, name: str) -> Path:
        """Converts the model unless that has been done. The time that it took marks a file as complete."""
        target, record = self.folder / name, self.folder / f"{name}.seconds"
        if not record.exists():
            if name != "model.pt2":
                self.file("model.pt2")
            print(f"writing {target}", file=sys.stderr, flush=True)
            self.folder.mkdir(parents=True, exist_ok=True)
            record.write_text(str(seconds_of(sys.executable, HERE / "convert.py", target, self.name, str(self.batch))))
        return target

    def conversion_seconds(self, name: str) -> float:
        return float(self.file(name).with_name(f"{name}.seconds").read_text())

    def check(self, engine: str, answer: Path) -> float:
        """Returns the largest error, as a share of the largest output."""
        got, want = np.load(answer), np.load(self.folder / "expected.npy")
        error = float(np.abs(got - want).max() / np.abs(want).max()) if got.shape == want.shape else np.inf
        if not error <= TOLERANCE:
            raise SystemExit(f"{engine} is off by {error:.2g} on {self.name}")
        return error


class Sheave:
    def __init__(self, command: Path, model: Model, threads: int, scratch: Path) -> None:
        self.command, self.program = command, scratch / "model.pte"
        self.arguments: list[str | Path] = [self.program, *model.inputs, "--threads", str(threads)]
        run(command, "lower", model.file("model.pt2"), "-o", self.program)
        run(command, "run", *self.arguments, "-o", scratch)
        self.report = self.bench(1) | {"error": model.check("sheave", scratch / "0_0.npy")}
        self.report["peak_bytes"] -= self.report["startup_bytes"]

    def bench(self, runs: int, *flags: str) -> dict[str, Any]:
        return json.loads(run(self.command, "bench", *self.arguments, "--runs", str(runs), "--json", *flags))

    def median_ms(self, runs: int) -> float:
        return self.bench(runs)["median_ms"]

    def close(self) -> None:
        self.program.unlink()


class Peer:
    def __init__(self, name: str, model: Model, threads: int, scratch: Path) -> None:
        self.name, self.log, answer = name, scratch / f"{name}.log", scratch / f"{name}.npy"
        command = [sys.executable, str(HERE / "peer.py"), name, str(model.file(PEER_FILES[name])), str(threads)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, str(answer)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.report = self.reply() | {"error": model.check(name, answer)}

    def reply(self) -> Any:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} failed:\n{self.log.read_text()[-2000:]}")
        return json.loads(line)

    def median_ms(self, runs: int) -> float:
        print(runs, file=self.process.stdin, flush=True)
        median = self.reply()
        # Its workers spin for a while, which would slow whoever comes next.
        time.sleep(0.05)
        return median

    def close(self) -> None:
        self.process.communicate()
