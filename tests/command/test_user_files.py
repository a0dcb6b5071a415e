"""An export gives PyTorch's answer however it travelled, and a file of another kind gets advice."""

import io
import shutil
import subprocess
import zipfile

import pytest
import torch
from harness import assert_outputs, eager, refusal, save_inputs, sheave
from torch import nn


@pytest.fixture(scope="module")
def case():
    """A model, its inputs, and its export as saved to a buffer."""
    model, inputs, buffer = (
        nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.Linear(7, 3)),
        (torch.randn(2, 5),),
        io.BytesIO(),
    )
    torch.export.save(torch.export.export(model, inputs), buffer)
    return model, inputs, buffer.getvalue()


def entries_of(saved):
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def as_saved(saved, path):
    path.write_bytes(saved)


def by_zip(*flags, inside=False):
    def write(saved, path):
        unpacked = path.parent / "unpacked"
        zipfile.ZipFile(io.BytesIO(saved)).extractall(unpacked)
        top = next(unpacked.iterdir()).rename(unpacked / "mon modèle")
        subprocess.run(
            ["zip", "-qr", *flags, path.with_suffix(".zip"), "."], cwd=top if inside else unpacked, check=True
        )
        shutil.move(path.with_suffix(".zip"), path)

    return write


def by_finder(saved, path):
    """Folders have entries, sizes follow the data, and each file has a twin for its attributes."""

    class Unseekable(io.BytesIO):
        def seek(self, *_):
            raise OSError

    stream = Unseekable()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for folder in sorted({name.rpartition("/")[0] for name in entries_of(saved)}):
            archive.writestr(folder + "/", "")
            archive.writestr(folder + "/.DS_Store", b"\0\0\0\1Bud1")
        for name, data in entries_of(saved).items():
            folder, _, file = name.rpartition("/")
            archive.writestr(name, data)
            archive.writestr(f"__MACOSX/{folder}/._{file}", b"\0\5\26\7")
    path.write_bytes(stream.getvalue())


def with_twins_in_place(saved, path):
    """As `tar` on macOS, or a FAT drive, leaves them."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries_of(saved).items():
            folder, _, file = name.rpartition("/")
            archive.writestr(name, data)
            archive.writestr(f"{folder}/._{file}", b"\0\5\26\7")


def by_powershell(saved, path):
    """Windows PowerShell's Compress-Archive writes backslashes."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries_of(saved).items():
            archive.writestr(name.replace("/", "\\"), data)


def beyond_4_gib(saved, path):
    """All entries but the first lie behind a hole, which takes no room on the disk."""
    with zipfile.ZipFile(path, "w") as archive:
        for position, (name, data) in enumerate(entries_of(saved).items()):
            archive.start_dir += 5 << 30 if position == 1 else 0
            with archive.open(name, "w", force_zip64=True) as entry:
                entry.write(data)
    assert path.stat().st_size > 5 << 30


@pytest.mark.parametrize(
    "write",
    [
        as_saved,
        pytest.param(by_zip(), id="zip"),
        pytest.param(by_zip("-9", "-fd", inside=True), id="zip_without_the_folder"),
        pytest.param(by_zip("-fz"), id="zip64"),
        by_finder,
        with_twins_in_place,
        by_powershell,
        beyond_4_gib,
    ],
)
def test_an_export_that_travelled(tmp_path, case, write):
    model, inputs, saved = case
    source = tmp_path / "téléchargé (1).bin"
    write(saved, source)
    sheave("lower", source, "-o", tmp_path / "modèle final.pte")
    source.unlink()
    sheave("run", tmp_path / "modèle final.pte", *save_inputs(tmp_path, inputs), "-o", tmp_path / "résultats 1")
    assert_outputs(tmp_path / "résultats 1", eager(model, [inputs]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("save", "advice"),
    [
        (lambda model, inputs, path: torch.jit.trace(model, inputs).save(path), "TorchScript"),
        (lambda model, _, path: torch.jit.script(model)._save_for_lite_interpreter(str(path)), "TorchScript"),
        (lambda model, _, path: torch.save(model, path), "torch.save checkpoint"),
    ],
)
def test_torchs_other_files(tmp_path, case, save, advice):
    save(*case[:2], tmp_path / "model.pt")
    for command in (["lower", "-o", tmp_path / "m.pte"], ["run"], ["verify"]):
        message = refusal(*command, tmp_path / "model.pt")
        assert advice in message
        assert "torch.export.save(torch.export.export(" in message
