import json
import re

import numpy as np
import torch
from harness import ROOT, check, inspect, sheave
from torch import nn

DIGITS = ROOT / "examples/digits"


def test_the_bundled_model_gives_pytorchs_answer(tmp_path):
    sheave("lower", DIGITS / "model.pt2", "-o", tmp_path / "digits.pte")
    sheave("run", tmp_path / "digits.pte", DIGITS / "input.npy", "-o", tmp_path / "out")
    np.testing.assert_allclose(np.load(tmp_path / "out/0_0.npy"), np.load(DIGITS / "expected.npy"), atol=1e-5)
    assert "at index 2" in sheave("run", tmp_path / "digits.pte", DIGITS / "input.npy").stdout


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for name in ("a.pte", "b.pte"):
        sheave("lower", DIGITS / "model.pt2", "-o", tmp_path / name)
    assert (tmp_path / "a.pte").read_bytes() == (tmp_path / "b.pte").read_bytes()


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(self.layer(x).sort(1).values)


def test_inspect_and_the_summary_say_who_runs_what(tmp_path):
    found = inspect(check(tmp_path, Mixed(), (torch.randn(3, 4),)))
    assert [(each["backend"], each["ops"]) for each in found["delegates"]] == [("cpu", {"aten.linear.default": 1})] * 2
    assert found["portable_ops"] == {"aten.sort.default": 1}
    assert found["arena_bytes"] > 0
    summary = sheave("lower", tmp_path / "model.pt2", "-o", tmp_path / "again.pte").stdout
    assert "cpu: 2 ops in 2 delegates" in summary
    assert "not on cpu: it has no lowering for aten.sort.default" in summary
    assert "test_command.py:" in summary
    assert re.search(r"memory: [\d.]+ .B on one thread, of which the arena is \d+ bytes", summary)
    assert f"again.pte: {(tmp_path / 'again.pte').stat().st_size / 1e3:.1f} kB" in summary


def test_preserved_ops_stay_whole(tmp_path):
    program = check(
        tmp_path, Mixed(), (torch.randn(3, 4),), backends=["portable"], flags=["--preserve", "aten.linear.default"]
    )
    assert inspect(program)["portable_ops"] == {"aten.linear.default": 2, "aten.sort.default": 1}


def test_bench_reports_a_median():
    report = json.loads(
        sheave("bench", DIGITS / "model.pt2", DIGITS / "input.npy", "--runs", 3, "--threads", 2, "--json").stdout
    )
    assert report["runs"] == 3
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]


def test_the_support_table_is_current():
    assert sheave("ops").stdout in (ROOT / "docs/ops.md").read_text(), "put the output of `sheave ops` into docs/ops.md"
