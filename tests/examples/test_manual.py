"""The manual's C++ compiles, its programs print what it says they do, and its links lead somewhere."""

import re
import subprocess

import pytest
from harness import ROOT, sheave

DIGITS = ROOT / "examples/digits"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STRICT = ["-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def blocks(page, language="cpp"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def check_syntax(start, fragments, *folders):
    """Each fragment becomes the body of a function, unless it has a `main`."""
    include = re.compile(r"^#include.*\n", re.MULTILINE)
    text = "".join(include.findall("".join(fragments))) + start
    for number, fragment in enumerate(fragments):
        body = include.sub("", fragment)
        wrapped = f"runtime::status sample() {{\n{body}return {{}};\n}}"
        text += f"\nnamespace sample{number} {{\n{body if 'int main' in body else wrapped}\n}}\n"
    command = ["clang++-19", "-std=c++20", "-fsyntax-only", "-w", *(f"-I{each}" for each in folders), "-xc++", "-"]
    subprocess.run(command, input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("page", "compiler", "libraries"),
    [("docs/extending.md", "g++", []), ("docs/api.md", "clang++-19", ["-lsimdjson", "-lminizip", "-ldeflate"])],
)
def test_a_page_that_is_one_program(tmp_path, page, compiler, libraries):
    source, program = tmp_path / "page.cpp", tmp_path / "page"
    source.write_text("\n".join(blocks(page)))
    subprocess.run([compiler, *STRICT, f"-I{ROOT / 'include'}", source, "-o", program, *libraries], check=True)
    arguments = [DIGITS / "model.pt2", DIGITS / "input.npy", "model.pte", "report.html"]
    printed = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert [printed] == blocks(page, "text")


def test_the_samples_for_a_host():
    tested_apart = {"api.md", "extending.md", "embedding.md"}
    pages = [page for page in PAGES if page.name not in tested_apart]
    fragments = [each for page in pages for each in blocks(page)] + [blocks("docs/embedding.md")[2]]
    check_syntax("using namespace sheave;", fragments, ROOT / "include")


def test_the_samples_for_firmware(tmp_path):
    call, excerpt, _, load = blocks("docs/embedding.md")
    sheave("emit", DIGITS / "model.pt2", "-o", tmp_path / "digits.hpp")
    assert excerpt in (tmp_path / "digits.hpp").read_text()
    sheave("lower", DIGITS / "model.pt2", "-o", tmp_path / "digits.pte", "--backends", "portable")
    kernels = sheave("kernels", tmp_path / "digits.pte").stdout
    assert kernels in blocks("docs/embedding.md", "console")[0]
    given = (
        "namespace runtime = sheave::runtime; runtime::byte_view program; float pixels[64]; sheave::index_t shape[4];"
    )
    check_syntax(kernels + given, [call, load], tmp_path, ROOT / "single_include")


def test_links():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
