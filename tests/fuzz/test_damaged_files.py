"""Cut and altered files give a result or a refusal: through the command, and through each fuzz target."""

import collections
import random
import resource
import subprocess
import zipfile

import pytest
import seed_models
import seeds
import toolchain
from harness import SHEAVE, save_inputs

pytestmark = pytest.mark.filterwarnings("ignore")
SANITIZED = b"__sanitizer_" in SHEAVE.read_bytes()


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The input files by the path of each .pt2."""
    examples = seed_models.export_all(tmp_path_factory.mktemp("models"))
    return {path: save_inputs(tmp_path_factory.mktemp("inputs"), example) for path, example in examples.items()}


def damaged(data, chance):
    if chance.random() < 0.1:
        return data[: chance.randrange(len(data))]
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        # A large program is mostly weights, which follow its tables.
        position = chance.randrange(min(len(data), chance.choice([8000, len(data)])))
        flipped = data[position] ^ 1 << chance.randrange(8)
        data[position] = chance.choice([0, 255, 127, flipped, chance.randrange(48, 58)])
    return bytes(data)


def outcome(*arguments):
    """Within 4 GiB and 10 seconds."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    # A sanitizer reserves terabytes for its own use.
    done = subprocess.run(
        [SHEAVE, *arguments], capture_output=True, timeout=10, preexec_fn=None if SANITIZED else limit
    )
    assert done.returncode == 0 or (done.returncode == 1 and done.stderr.startswith(b"sheave: ")), done
    return "refused" if done.returncode else "result"


@pytest.mark.parametrize(("backend", "count"), [("portable", 20), ("cpu", 20), ("xnnpack", 10), ("vulkan", 5)])
def test_damaged_programs(tmp_path, exports, backend, count):
    chance, outcomes = random.Random(0), collections.Counter()
    good, bad = tmp_path / "good.pte", tmp_path / "bad.pte"
    for source, inputs in exports.items():
        # ExecuTorch's runtime lacks loops, so xnnpack refuses some.
        if outcome("lower", source, "-o", good, "--backends", backend, "--max-size", "32") == "refused":
            assert backend == "xnnpack"
            continue
        for _ in range(count):
            bad.write_bytes(damaged(good.read_bytes(), chance))
            ran = outcome("run", bad, *inputs, "--threads", "2", "--vulkan-device", "llvmpipe")
            described = outcome("inspect", bad)
            outcomes[described if backend == "xnnpack" else ran] += 1
    print(backend, dict(outcomes))
    assert min(outcomes["result"], outcomes["refused"]) > outcomes.total() / 20


def test_damaged_exports(tmp_path, exports):
    chance, outcomes = random.Random(0), collections.Counter()
    bad = tmp_path / "bad.pt2"
    for source, inputs in exports.items():
        for _ in range(25):
            # Most are damaged inside a sound zip, so that the checksums do not stop them.
            target = chance.choice(["model.json"] * 4 + ["weights_config.json", None])
            with zipfile.ZipFile(source) as archive, zipfile.ZipFile(bad, "w") as copy:
                for name in archive.namelist():
                    data = archive.read(name)
                    copy.writestr(name, damaged(data, chance) if target and name.endswith(target) else data)
            if not target:
                bad.write_bytes(damaged(source.read_bytes(), chance))
            outcomes[outcome("run", bad, *inputs, "--threads", "2", "--max-size", "32")] += 1
    print("pt2", dict(outcomes))
    assert min(outcomes["result"], outcomes["refused"]) > outcomes.total() / 20


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, exports):
    folder = tmp_path_factory.mktemp("corpus")
    seeds.write_seeds(SHEAVE, folder, list(exports), list(exports))
    return folder


@pytest.mark.parametrize("target", seeds.TARGETS)
def test_fuzz_targets_accept_their_seeds_and_get_past_the_checks(corpus, target):
    files, mutations = sorted((corpus / target).iterdir()), 10
    printed = toolchain.run(SHEAVE.with_name("sheave_fuzz"), f"--{target}", mutations, *files)
    originals, mutants = map(int, printed.split()[-2:])
    assert originals > 0.7 * len(files)
    assert mutants > 0.05 * mutations * len(files)
