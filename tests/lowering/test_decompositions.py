"""Decompositions at arguments where a formula that is right on paper parts from PyTorch."""

import pytest
import torch
from corners import CASES
from harness import check, inspect


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_corners(tmp_path, model, inputs):
    check(tmp_path, model, inputs, backends=["portable", "cpu", "vulkan"])


def test_the_norm_of_one_element_does_not_overflow(tmp_path):
    check(tmp_path, lambda x: (x.norm(dim=1), x.norm(3, 1), x.norm(0, 1)), (torch.tensor([[-1e30], [0], [2]]),))


def test_large_integers_are_not_close_without_a_tolerance(tmp_path):
    check(tmp_path, lambda x: x.isclose(x + 1, rtol=0, atol=0), (torch.tensor([1, 2**24, 2**40]),))


def test_a_product_of_halves_is_scaled_before_it_is_rounded(tmp_path):
    x = torch.full((1, 2, 4), 200.0).half()
    check(tmp_path, lambda x: torch.baddbmm(x[..., :2], x, x.mT, alpha=0.01), (x,))


def test_the_median_of_a_selection_that_turns_out_empty(tmp_path):
    check(tmp_path, lambda x: (x[x > 0].median(), x[x > 0].nanmedian()), (torch.randn(9),), (-torch.ones(9),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
def test_a_scattered_mean_over_many_places(tmp_path, dtype):
    def model(x, index, source):
        return [x.scatter_reduce(0, index, source, "mean", include_self=own) for own in (False, True)]

    x, source = (torch.randn(2, 20_000) * 50).to(dtype)
    program = check(tmp_path, model, (x, torch.randint(20_000, (19_000,)), source), backends=["cpu", "portable"])
    assert "aten.scatter_add.default" in inspect(program)["portable_ops"]
