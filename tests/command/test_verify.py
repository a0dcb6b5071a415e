"""`sheave verify` on models whose backend really differs from the portable kernels."""

import inspect
import re

import torch
from harness import ROOT, export, refusal, save_inputs, sheave
from torch import nn

DIGITS = ROOT / "examples/digits"


def line_of(model, code):
    lines, first = inspect.getsourcelines(type(model))
    return f"test_verify.py:{first + next(at for at, line in enumerate(lines) if code in line)}: {code}"


def test_agreement_says_what_was_compared():
    given = sheave("verify", DIGITS / "model.pt2", DIGITS / "input.npy").stdout
    found = re.fullmatch(r"with \d+ ops on cpu, every output agrees .* to (\S+) of its largest value .*\n", given)
    assert float(found[1]) < 1e-5
    assert "made up" in sheave("verify", DIGITS / "model.pt2").stdout
    assert "nothing to compare" in sheave("verify", DIGITS / "model.pt2", "--backends", "portable").stdout
    assert "only in ExecuTorch's" in refusal("verify", DIGITS / "model.pt2", "--backends", "xnnpack")


class RoundsDifferently(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(64, 64, 3, padding=1)

    def forward(self, x):
        exact = (x * 2).relu()
        rounded = self.conv(exact)
        return (rounded * 4).abs()


def test_the_first_node_that_differs_is_named_with_its_line(tmp_path):
    model = RoundsDifferently()
    source = export(model, (torch.randn(1, 64, 16, 16),), tmp_path / "m.pt2")
    message = refusal("verify", source, "--tolerance", 0)
    assert "first at\n  aten.conv2d.default (node conv2d), from " in message
    assert line_of(model, "rounded = self.conv(exact)") in message
    got, wanted = re.search(r"element \[0, \d+, \d+, \d+\] is (\S+) instead of (\S+)", message).groups()
    assert 0 < abs(float(got) - float(wanted)) < 1e-3


class Cancels(nn.Module):
    def forward(self, x):
        x = x.abs()
        absorbed = x + 2048
        return absorbed - 2048


def test_a_difference_is_found_in_the_call_that_has_it(tmp_path):
    """A half cannot hold 2048.5, but the CPU backend keeps the inner result of a chain as a float."""
    calls = [(torch.tensor([2.0, 4.0]).half(),), (torch.tensor([2.0, 0.5]).half(),)]
    source = export(Cancels(), calls[0], tmp_path / "m.pt2")
    message = refusal("verify", source, *save_inputs(tmp_path, *calls))
    assert message.startswith("sheave: in call 1 ")
    assert line_of(Cancels(), "return absorbed - 2048") in message
    assert "element [1] is 0.5 instead of 0.0" in message


def test_a_difference_from_zeros_has_no_ratio(tmp_path):
    call = (torch.tensor([0.5, 0.25]).half(),)
    message = refusal("verify", export(Cancels(), call, tmp_path / "m.pt2"), *save_inputs(tmp_path, call))
    assert "from the portable kernels, first at" in message
