"""The examples run, and give PyTorch's answers."""

import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from harness import ROOT, SHEAVE, assert_outputs, eager, export, save_inputs
from torch import nn


def output_of(*command):
    return subprocess.run([SHEAVE.parent / command[0], *command[1:]], capture_output=True, text=True, check=True).stdout


def numbers(text):
    return torch.tensor([float(word) for word in text.split()])


def test_custom_backend():
    torch.testing.assert_close(
        numbers(output_of("custom_backend")), F.silu(torch.tensor([-1.0, 0, 1, 2])), atol=1e-4, rtol=0
    )
    assert len((ROOT / "examples/custom_backend.cpp").read_text().splitlines()) <= 80


def test_custom_op():
    x = torch.tensor([-2.0, 0, 6])
    torch.testing.assert_close(numbers(output_of("custom_op")), (x / (2 + x.abs())).repeat(2))


def test_custom_pass():
    assert re.findall(r"aten\.(\w+)", output_of("custom_pass")) == ["hardtanh", "silu"]
    assert "max_val=4.0" in output_of("custom_pass")


class LstmConvSub(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.conv = nn.LSTM(32, 32), nn.Conv1d(1, 1, 3, stride=2)

    def forward(self, x, h, c):
        sequence, (h_next, c_next) = self.lstm(x, (h, c))
        return self.conv(sequence), h_next - c_next, sequence * x


@pytest.mark.parametrize(
    ("form", "patterns"), [("one", ["lstm_then_conv"]), ("several", ["lstm_then_conv", "subtraction"])]
)
def test_accelerator(tmp_path, form, patterns):
    model, inputs = LstmConvSub().eval(), tuple(torch.randn(1, 32) for _ in range(3))
    (tmp_path / "out").mkdir()
    tags = output_of(
        "accelerator", form, export(model, inputs, tmp_path / "m.pt2"), tmp_path / "out", *save_inputs(tmp_path, inputs)
    )
    names = [tag.rsplit("_", 1)[0] for tag in tags.split()]
    assert [name for name in names if name != "cpu"] == patterns
    assert "cpu" in names
    assert_outputs(tmp_path / "out", eager(model, [inputs]))
