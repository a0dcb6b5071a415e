"""Long work shows progress, and when it is cut short an earlier output stays as it was, with nothing beside it."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from harness import ROOT, SHEAVE, export, refusal, save_inputs
from torch import nn

MODEL = ROOT / "examples/digits/model.pt2"


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    return export(nn.Linear(4096, 4096), (torch.randn(1, 4096),), tmp_path_factory.mktemp("large") / "model.pt2")


def drafts_of(process, folder):
    with contextlib.suppress(OSError):
        return sum(os.readlink(link).startswith(f"{folder}/") for link in Path(f"/proc/{process.pid}/fd").iterdir())
    return 0


def interrupt(arguments, folder, names, number):
    """Signals the command while it has two drafts open in a folder of earlier outputs. Returns what is left there."""
    folder.mkdir()
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    # The command may finish first.
    for _ in range(20):
        for name in names:
            (folder / name).write_text("earlier")
        process = subprocess.Popen(
            [SHEAVE, *arguments],
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while process.poll() is None and drafts_of(process, folder) < 2:
            pass
        process.send_signal(signal.SIGSTOP)
        caught = process.poll() is None and drafts_of(process, folder) >= 2
        if caught:
            process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == (-number if caught else 0)
        if caught:
            return {path.name: path.read_bytes()[:20] for path in folder.iterdir()}
        for path in folder.iterdir():
            path.unlink()
    pytest.fail("the command was never caught writing")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_lowering(tmp_path, large_model, number):
    out = tmp_path / "out"
    arguments = ["lower", large_model, "-o", out / "m.pte", "--report", out / "r.html"]
    assert interrupt(arguments, out, ["m.pte", "r.html"], number) == {"m.pte": b"earlier", "r.html": b"earlier"}


def test_a_kill_between_calls(tmp_path, large_model):
    arguments = ["run", large_model, *save_inputs(tmp_path, torch.randn(1, 4096)) * 100, "-o", tmp_path / "out"]
    assert interrupt(arguments, tmp_path / "out", ["0_0.npy"], signal.SIGKILL) == {"0_0.npy": b"earlier"}


def test_a_full_device():
    assert "No space left" in refusal("lower", MODEL, "-o", "/dev/full")


@pytest.mark.parametrize("flags", ["lower -o m.pte", "lower -o /dev/null --report m.pte", "emit -o m.pte --name m"])
def test_a_full_file_system(tmp_path, flags):
    """It is mounted for one shell alone, and has room for the earlier output but not for the new one."""
    private = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount = f'mount -t tmpfs -o size=16k tmpfs "{tmp_path}"'
    if subprocess.run([*private, mount], capture_output=True).returncode != 0:
        pytest.skip("this machine lets no test mount a file system of its own")
    script = (
        f'{mount} && cd "{tmp_path}" && echo earlier >m.pte; "{SHEAVE}" {flags} "{MODEL}"; echo $?; ls -A; cat m.pte'
    )
    done = subprocess.run([*private, script], capture_output=True, text=True)
    assert "No space left" in done.stderr
    assert done.stdout.split() == ["1", "m.pte", "earlier"]


def test_progress_shows_on_a_terminal_and_is_erased(tmp_path, large_model):
    """The output is a pipe that nobody reads until the progress has been seen."""
    os.mkfifo(tmp_path / "pipe")
    screen, terminal = pty.openpty()
    process = subprocess.Popen([SHEAVE, "lower", large_model, "-o", tmp_path / "pipe", "--quiet"], stderr=terminal)
    shown = b""
    with open(tmp_path / "pipe", "rb") as pipe:
        while not re.search(rb"\rpacking weights: \d+% \(\d+ s\)", shown):
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 4096)
        assert len(pipe.read()) > 4096 * 4096 * 4
    assert process.wait() == 0
    while not shown.endswith(b"\r\x1b[K"):
        assert select.select([screen], [], [], 10)[0], shown
        shown += os.read(screen, 4096)
