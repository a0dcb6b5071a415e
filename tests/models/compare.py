"""Runs architectures through the sheave command and compares with eager PyTorch.

python tests/models/compare.py [NAME ...] [--backends portable cpu] [--sheave PATH] [--cache DIR]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
# Shares of the largest output. Eager PyTorch rounds a half after every op, and a fused kernel does not.
TOLERANCE = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 4e-2}


def make_meaningful(model, example):
    """Default weights zero some layers and let signals fade, so that almost any answer would pass."""
    import torch

    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter) * 0.1)
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(**{name: torch.cat([x, torch.randn_like(x), torch.randn_like(x)]) for name, x in example.items()})
    for norm in norms:
        norm.eval().running_var.add_(norm.running_var.mean() * 0.05)


def record(name, folder):
    """Saves the export, its inputs and PyTorch's outputs. Only this needs PyTorch, which is slow to import."""
    import torch
    from architectures import RECIPES
    from torch.utils._pytree import tree_leaves

    class Flattened(torch.nn.Module):
        def __init__(self, model, names):
            super().__init__()
            self.model, self.names = model, names

        def forward(self, *inputs):
            return tree_leaves(self.model(**dict(zip(self.names, inputs, strict=True))))

    def save(path, x):
        np.save(folder / path, (x.float() if x.dtype == torch.bfloat16 else x).numpy())

    torch.manual_seed(0)
    recipe = RECIPES[name]
    model, calls = recipe.build().eval(), [recipe.inputs(size) for size in recipe.sizes]
    (folder / "expected").mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        make_meaningful(model, calls[0])
        flat = Flattened(model.to(recipe.dtype), list(calls[0]))
        calls = [tuple(x.to(recipe.dtype) if x.is_floating_point() else x for x in call.values()) for call in calls]
        for position, x in enumerate(tree_leaves(calls)):
            save(f"in_{position:02}.npy", x)
        for number, call in enumerate(calls):
            for position, output in enumerate(flat(*call)):
                assert output.isfinite().all() and output.float().std() > 0, "the reference proves nothing"
                save(f"expected/{number}_{position}.npy", output)
    dynamic = (tuple(map(recipe.dynamic.get, flat.names)),) if recipe.dynamic else None
    exported = torch.export.export(flat, calls[0], dynamic_shapes=dynamic)
    torch.export.save(exported.run_decompositions() if recipe.decompose else exported, folder / "model.pt2")
    (folder / "dtype").write_text(str(recipe.dtype).removeprefix("torch."))


def fault(sheave, folder, backends):
    """What is wrong with the command's outputs, or None."""
    tolerance = TOLERANCE[(folder / "dtype").read_text()]
    with tempfile.TemporaryDirectory() as scratch:
        program, inputs = Path(scratch, "model.pte"), sorted(folder.glob("in_*.npy"))
        lower = ["lower", folder / "model.pt2", "-o", program, "--backends", backends]
        for arguments in lower, ["run", program, *inputs, "-o", scratch]:
            done = subprocess.run([sheave, *arguments], capture_output=True, text=True, timeout=300)
            if done.returncode != 0:
                return f"{arguments[0]} exits with {done.returncode}: {done.stderr.strip()}"
        for path in sorted((folder / "expected").iterdir()):
            got, want = np.load(Path(scratch, path.name)), np.load(path)
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                return f"{path.name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
            error = np.abs(got.astype(float) - want).max() / np.abs(want).max()
            if not error <= tolerance:
                return f"{path.name} is off by {error:.2g} of its largest element"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--backends", nargs="+", default=["portable", "cpu"])
    parser.add_argument("--sheave", default=os.environ.get("SHEAVE", ROOT / "build/bin/sheave"))
    parser.add_argument("--cache", type=Path, default=ROOT / "build/models", help="where the exports are kept")
    options = parser.parse_args()
    if not options.names or not all((options.cache / name / "dtype").exists() for name in options.names):
        from architectures import RECIPES

        options.names = options.names or list(RECIPES)
        if not set(options.names) <= set(RECIPES):
            parser.error(f"the names are {', '.join(RECIPES)}")
    failed = dict.fromkeys(options.backends, 0)
    for name in options.names:
        folder = options.cache / name
        if not (folder / "dtype").exists():
            record(name, folder)
        for backends in failed:
            found = fault(options.sheave, folder, backends)
            failed[backends] += found is not None
            print(f"{name} on {backends}: {found or 'matches'}", flush=True)
    for backends, count in failed.items():
        print(f"{backends}: {len(options.names) - count} of {len(options.names)} match")
    return int(any(failed.values()))


if __name__ == "__main__":
    sys.exit(main())
