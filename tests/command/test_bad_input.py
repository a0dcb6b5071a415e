"""Every refusal names its cause, exits with 1, and leaves nothing behind."""

import io
import json
import resource
import zipfile

import numpy as np
import pytest
import torch
from harness import ROOT, export, refusal, sheave
from torch import nn

MODEL = ROOT / "examples/digits/model.pt2"
INPUT = ROOT / "examples/digits/input.npy"


def rezipped(path, edit=lambda name, data: data, compression=zipfile.ZIP_STORED, source=MODEL):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w", compression) as copy:
        for name in original.namelist():
            copy.writestr("renamed/" + name.split("/", 1)[1], edit(name, original.read(name)))
    return path


def edit_json(suffix, change):
    def edit(name, data):
        if not name.endswith(suffix):
            return data
        content = json.loads(data)
        change(content)
        return json.dumps(content)

    return edit


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zip_of(name):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, "{}")

    return saved(write)


def refused_lowering(folder, source, *flags):
    output = folder / "out.pte"
    output.write_text("earlier")
    before = sorted(folder.iterdir())
    message = refusal("lower", source, "-o", output, *flags)
    assert output.read_text() == "earlier"
    assert sorted(folder.iterdir()) == before
    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"hello, world", "not a torch.export archive"),
        (lambda: MODEL.read_bytes()[:-300], "cut short"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda: b"\x08\x07\x12\x07pytorch", "ONNX"),
        (lambda: saved(lambda to: torch.save(nn.Linear(2, 2).state_dict(), to)), "torch.save checkpoint"),
        (lambda: saved(lambda to: torch.save({}, to, _use_new_zipfile_serialization=False)), "pickle is never run"),
        (lambda: zip_of("script/constants.pkl"), "TorchScript"),
        (lambda: zip_of("serialized_exported_program.json"), "before torch 2.9"),
    ],
)
def test_foreign_files(tmp_path, content, cause):
    (tmp_path / "model.pt2").write_bytes(content())
    assert cause in refused_lowering(tmp_path, tmp_path / "model.pt2")


def test_missing_files_and_wrong_usage(tmp_path):
    assert "No such file" in refused_lowering(tmp_path, tmp_path / "absent.pt2")
    assert "directory" in refused_lowering(tmp_path, tmp_path)
    assert "cannot write" in refusal("lower", MODEL, "-o", tmp_path / "absent/out.pte")
    for usage in (["lower", MODEL], ["frobnicate"], ["lower", MODEL, "-o", tmp_path / "x", "--backends", "tpu"]):
        sheave(*usage, status=2)


def test_pickled_weights(tmp_path):
    def pickle(content):
        next(iter(content["config"].values()))["use_pickle"] = True

    source = rezipped(tmp_path / "m.pt2", edit_json("weights_config.json", pickle))
    assert "pickle is never run" in refused_lowering(tmp_path, source)


@pytest.mark.parametrize(("entry", "size"), [("model.json", 200 << 20), ("weight_0", 3 << 30)])
def test_a_zip_bomb(tmp_path, entry, size):
    """The directory claims a size that deflate could reach. The refusal comes before anything is unpacked."""
    with zipfile.ZipFile(MODEL) as source, zipfile.ZipFile(tmp_path / "m.pt2", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, bytes(size // 1024) if name.endswith(entry) else source.read(name))
            if name.endswith(entry):
                copy.getinfo(name).compress_type, copy.getinfo(name).file_size = zipfile.ZIP_DEFLATED, size
    assert "out of all proportion" in refused_lowering(tmp_path, tmp_path / "m.pt2")


def test_a_weight_that_repeats_one_element_into_terabytes(tmp_path):
    def expand(content):
        meta = next(iter(content["config"].values()))["tensor_meta"]
        meta |= {"sizes": [{"as_int": 1 << 20}] * 2, "strides": [{"as_int": 0}] * 2}

    source = rezipped(tmp_path / "m.pt2", edit_json("weights_config.json", expand))
    assert "may grow by 2 GiB at most" in refused_lowering(tmp_path, source)


def test_a_program_that_needs_terabytes(tmp_path):
    example = (torch.empty(1 << 20, 1 << 20, device="meta"),)
    sheave("lower", export(nn.ReLU(), example, tmp_path / "m.pt2"), "-o", tmp_path / "m.pte")
    assert "bytes of memory, and the limit is 274877906944" in refusal("bench", tmp_path / "m.pte")


def test_a_model_that_unrolls_into_too_many_nodes(tmp_path):
    steps = 1 << 20
    source = export(nn.RNN(1, 1), (torch.randn(7, 1, 1),), tmp_path / "short.pt2")

    def lengthen(name, data):
        return data.replace(b'{"as_int": 7}', b'{"as_int": %d}' % steps) if name.endswith("model.json") else data

    long = rezipped(tmp_path / "long.pt2", lengthen, source=source)
    assert "more than 1000000 nodes" in refused_lowering(tmp_path, long, "--backends", "portable")


def test_a_flipped_bit_in_a_weight(tmp_path):
    data = bytearray(MODEL.read_bytes())
    with zipfile.ZipFile(MODEL) as archive:
        weights = [archive.read(name) for name in archive.namelist() if "weights/weight_" in name]
    for weight in (max(weights, key=len), min((w for w in weights if len(w) > 16), key=len)):
        data[data.find(weight) + 9] ^= 1
        (tmp_path / "m.pt2").write_bytes(data)
        assert "checksum" in refused_lowering(tmp_path, tmp_path / "m.pt2")


def test_unknown_ops_are_listed_together_with_their_lines(tmp_path):
    @torch.library.custom_op("mine::first", mutates_args=())
    def first(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    first.register_fake(torch.empty_like)

    class Model(nn.Module):
        def forward(self, x):
            return torch.linalg.svdvals(first(x))

    message = refused_lowering(tmp_path, export(Model(), (torch.randn(3, 3),), tmp_path / "m.pt2"))
    assert "mine.first.default" in message
    assert "aten.linalg_svdvals.default" in message
    assert "test_bad_input.py:" in message
    assert "return torch.linalg.svdvals(first(x))" in message


@pytest.mark.parametrize("backend", ["cpu", "portable"])
@pytest.mark.parametrize(("place", "other"), [(0, 2), (1, 0), (2, 1), (4, 0)])
def test_recurrent_weights_of_the_wrong_shape(tmp_path, backend, place, other):
    def misplace(content):
        [node] = (each for each in content["graph_module"]["graph"]["nodes"] if "lstm" in each["target"])
        weights = node["inputs"][2]["arg"]["as_tensors"]
        weights[place] = weights[other]

    model = export(nn.LSTM(3, 5, num_layers=2), (torch.randn(4, 1, 3),), tmp_path / "model.pt2")
    source = rezipped(tmp_path / "m.pt2", edit_json("model.json", misplace), source=model)
    assert "a weight of shape" in refused_lowering(tmp_path, source, "--backends", backend)


def test_a_recorded_shape_that_disagrees(tmp_path):
    def stretch(content):
        graph = content["graph_module"]["graph"]
        graph["tensor_values"][graph["nodes"][0]["outputs"][0]["as_tensor"]["name"]]["sizes"][1]["as_int"] += 1

    assert "the export records" in refused_lowering(
        tmp_path, rezipped(tmp_path / "m.pt2", edit_json("model.json", stretch))
    )


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("aten.view.default", "a view"),
        ("aten.add_.Tensor", "writes"),
        ("aten.copy_.default", "writes"),
        ("linear", "no op named"),
    ],
)
def test_ops_that_cannot_be_preserved(tmp_path, op, cause):
    assert cause in refused_lowering(tmp_path, MODEL, "--preserve", op)


def test_the_model_as_its_own_output(tmp_path):
    (tmp_path / "m.pt2").write_bytes(MODEL.read_bytes())
    (tmp_path / "link.pte").symlink_to(tmp_path / "m.pt2")
    assert "model itself" in refusal("lower", tmp_path / "m.pt2", "-o", tmp_path / "link.pte")
    assert (tmp_path / "m.pt2").read_bytes() == MODEL.read_bytes()


def test_a_full_disk(tmp_path):
    (tmp_path / "out.pte").write_text("earlier")
    message = refusal(
        "lower",
        MODEL,
        "-o",
        tmp_path / "out.pte",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert "cannot write" in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((1, 1, 8, 9), np.float32), "is float32[1, 1, 8, 9], but the model takes float32[1, 1, 8, 8]"),
        (np.zeros((1, 1, 8, 8)), "is float64[1, 1, 8, 8], but the model takes float32[1, 1, 8, 8]; convert it"),
        (np.array([{}]), "pickle is never run"),
        (np.zeros(3, np.complex64), "astype"),
    ],
)
def test_wrong_inputs_leave_no_output(tmp_path, array, cause):
    np.save(tmp_path / "bad.npy", array)
    assert cause in refusal("run", MODEL, INPUT, tmp_path / "bad.npy", "-o", tmp_path / "new/out")
    assert not (tmp_path / "new").exists()


def test_files_as_users_have_them(tmp_path):
    expected = sheave("run", MODEL, INPUT).stdout
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        assert sheave("run", rezipped(folder / "a b.zip", compression=compression), INPUT).stdout == expected
    image = np.load(INPUT)
    for array, version in [(np.asfortranarray(image), (1, 0)), (image.astype(">f4"), (2, 0)), (image, (3, 0))]:
        with open(folder / "é.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        assert sheave("run", MODEL, folder / "é.npy").stdout == expected
