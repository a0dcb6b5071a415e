"""Writes the inputs that the fuzz targets start from, into a folder for each."""

import argparse
import copy
import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

TARGETS = "pt2 pte cpu vulkan kernels npy sizes".split()
KEPT_KEYS = set("target inputs outputs dtype sizes strides storage_offset layout".split())
SIZE_EXPRESSIONS = [
    "Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(1))",
    "FloorDiv(Max(s0, s1, 3) ** 2 - s2, PythonMod(s1, 7)) + CeilDiv(s3, -4)",
    "(L['x'].size()[0] % 2) == 0 and not L['y'].stride()[1] > 3 or s0 != s1",
    "TruncToInt(OpaqueUnaryFn_sqrt(ToFloat(s0)) * Float('1.5', precision=53)) << 2 >> s2",
    "math.ceil(s0 / 3) if torch.sym_min(s1, 4) <= abs(-s2) else round(s3 * 0.5) & 7",
    "ModularIndexing(s0 * s1, 4, 3) * Where(Or(s0 < 3, True), FloorToInt(s2 / oo), s0 // s1)",
]


def write_export(path, model, others=(), compression=zipfile.ZIP_STORED):
    """With no spaces in its JSON, as the mutator needs."""
    entries = {
        "archive_format": "pt2",
        "data/weights/model_weights_config.json": {"config": {}},
        "data/constants/model_constants_config.json": {"config": {}},
        **dict(others),
        "models/model.json": model,
    }
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, json.dumps(content, separators=",:") if isinstance(content, dict) else content)
    return path


def read_export(path):
    """Its model, and its other entries that matter."""

    def lean(found):
        is_wordy = "target" in found or "requires_grad" in found
        return {key: value for key, value in found.items() if key in KEPT_KEYS} if is_wordy else found

    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.split("/")[1] in ("data", "models")]
        entries = {name.split("/", 1)[1]: archive.read(name) for name in names if "sample_inputs" not in name}
    entries |= {name: json.loads(text, object_hook=lean) for name, text in entries.items() if name.endswith(".json")}
    return entries.pop("models/model.json"), entries


def tensors_in(item):
    if isinstance(item, dict):
        return [item["name"]] if set(item) == {"name"} else tensors_in(list(item.values()))
    return [name for part in item for name in tensors_in(part)] if isinstance(item, list) else []


def with_open_sizes(model):
    """Its results' sizes become new symbols, so that they still agree with other inputs and arguments."""
    model = copy.deepcopy(model)
    graph = model["graph_module"]["graph"]
    for name in tensors_in([node["outputs"] for node in graph["nodes"]]):
        sizes = graph["tensor_values"][name]["sizes"]
        sizes[:] = [{"as_expr": {"expr_str": f"Symbol('{name}.{dim}')"}} for dim in range(len(sizes))]
    return model


def alone(node, types):
    """A model of one node."""
    inputs, outputs = dict.fromkeys(tensors_in(node["inputs"])), tensors_in(node["outputs"])
    values = {name: types[name] for name in [*inputs, *outputs]}

    def arguments(names):
        return [{"as_tensor": {"name": name}} for name in names]

    module = {
        "graph": {"inputs": arguments(inputs), "outputs": arguments(outputs), "nodes": [node], "tensor_values": values},
        "signature": {
            "input_specs": [{"user_input": 0}] * len(inputs),
            "output_specs": [{"user_output": 0}] * len(outputs),
        },
        "module_call_graph": [{"signature": {"in_spec": "", "out_spec": ""}}],
    }
    return {"graph_module": module, "range_constraints": {}, "schema_version": {"major": 8}}


def single_nodes(sources):
    """For each op in the exports, its two calls with the most arguments and dimensions."""
    calls = {}
    for source in sources:
        graph = read_export(source)[0]["graph_module"]["graph"]
        for node in graph["nodes"]:
            text = json.dumps(node)
            if "as_name" in text or "as_graph" in text or not 0 < len(tensors_in(node["outputs"])) < 8:
                continue
            model = alone(node, graph["tensor_values"])
            shapes = [
                [size.get("as_int", 0) for size in graph["tensor_values"][name]["sizes"]] for name in tensors_in(node)
            ]
            if all(0 < np.prod(shape) <= 4096 for shape in shapes):
                wealth = (
                    len(node["inputs"]),
                    shapes[0] != [],
                    graph["tensor_values"][tensors_in(node)[0]]["dtype"] == 7,
                )
                calls.setdefault(node["target"], {})[wealth] = model
    for op, models in calls.items():
        for position, wealth in enumerate(sorted(models)[-2:]):
            yield f"{op.removeprefix('torch.ops.')}-{position}", with_open_sizes(models[wealth])


def write_programs(sheave, source, folders):
    for target, backend in [("pte", "portable"), ("cpu", "cpu"), ("vulkan", "vulkan")]:
        program = folders[target] / f"{source.stem}.pte"
        command = [sheave, "lower", source, "-o", program, "--backends", backend, "--max-size", "32"]
        lowered = subprocess.run(command, capture_output=True, check=False).returncode == 0
        if lowered and target != "pte" and b"sheave.backend" not in program.read_bytes():
            program.unlink()


def write_small_inputs(folders):
    for position, text in enumerate(SIZE_EXPRESSIONS):
        (folders["sizes"] / str(position)).write_text(text)
    for position, code in enumerate("|u1 |i1 <i2 >i4 <i8 >f2 <f4 >f8 |b1".split()):
        array = np.ones([2, 3, 1, 2][: position % 5], code, "CF"[position % 2])
        with open(folders["npy"] / f"{position}.npy", "wb") as file:
            np.lib.format.write_array(file, array, (1 + position % 3, 0))
    chance = random.Random(0)
    for kernel in range(400):
        choices = [0, chance.randrange(4), chance.choice([2, 4]), *[0] * 60]
        (folders["kernels"] / str(kernel)).write_bytes(kernel.to_bytes(2, "little") + bytes(choices))


def write_seeds(sheave, corpus, models, recorded=()):
    """`models` are used whole, and `recorded` only for their nodes."""
    folders = {name: corpus / name for name in TARGETS}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    write_small_inputs(folders)
    exports = [write_export(folders["pt2"] / source.name, *read_export(source)) for source in models]
    for source in models:
        model, others = read_export(source)
        if not model["range_constraints"]:
            write_export(folders["pt2"] / f"{source.stem}-open.pt2", with_open_sizes(model), others)
    write_export(folders["pt2"] / "deflated.pt2", *read_export(models[-1]), zipfile.ZIP_DEFLATED)
    exports += [write_export(folders["pt2"] / f"{name}.pt2", model) for name, model in single_nodes(recorded)]
    for source in exports:
        write_programs(sheave, source, folders)


def write_separate_weights(path):
    """A program of ExecuTorch's exporter, followed by its .ptd."""
    import torch
    from executorch import exir

    exported = torch.export.export(
        torch.nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last), (torch.ones(1, 2, 3, 3),)
    )
    program = exir.to_edge(exported).to_executorch(exir.ExecutorchBackendConfig(external_constants=True))
    program.write_tensor_data_to_file(str(path.parent))
    (weights,) = path.parent.glob("*.ptd")
    path.write_bytes(program.buffer + weights.read_bytes())
    weights.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sheave", help="the command")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("recorded", type=Path, nargs="*", help="folders with more .pt2 files, whose ops become seeds")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parent.parent))
    from seed_models import export_all

    (options.corpus / "models").mkdir(parents=True, exist_ok=True)
    models = list(export_all(options.corpus / "models"))
    recorded = sorted(path for folder in options.recorded for path in folder.rglob("*.pt2"))
    write_seeds(options.sheave, options.corpus, models, [*models, *recorded])
    write_separate_weights(options.corpus / "pte/separate_weights.pte")


if __name__ == "__main__":
    main()
