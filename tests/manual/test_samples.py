"""Runs the manual's samples and follows its links. docs/contributing.md has the rules."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(?P<info>.*)\n(?P<code>(?s:.*?))^ *```$", re.MULTILINE)
INSTALLS = re.compile(r"\b(pip install|apt-get|make|ninja|cmake --install)\b")
READERS_FILES = {"app.c", "high_halves.c"}  # the manual has its reader write these
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
# The engine's own headers leave fields to be zeroed, as its build allows.
ENGINE_FLAGS = ["-Wno-missing-field-initializers", f"-I{ROOT}/include", f"-I{ROOT}/src"]


class Sample(NamedTuple):
    language: str
    mark: str
    line: int
    code: str


def read_samples(page):
    text = page.read_text()
    for fence in FENCE.finditer(text):
        language, _, mark = fence["info"].partition(" ")
        code = textwrap.dedent(fence["code"])
        if not language and code.startswith("$ "):
            language, code = "sh", "".join(re.findall(r"^\$ (.*\n)", code, re.MULTILINE))
        yield Sample(language, mark, text.count("\n", 0, fence.start("code")), code)


def samples(page, language):
    return [each for each in read_samples(page) if each.language == language and not each.mark]


def pages_with(*languages):
    pages = [page for page in PAGES if any(samples(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def write_joined(path, first_line, page, language):
    """Each sample keeps its place, so that an error gives the page's line number."""
    text = first_line + "\n"
    for sample in samples(page, language):
        text += "\n" * (sample.line - text.count("\n")) + sample.code
    path.write_text(text)
    return path


@pages_with("python")
def test_python(page, run, tmp_path):
    first_line = "" if page == README else "from given import *"
    run("python", write_joined(tmp_path / "page.py", first_line, page, "python"))


@pages_with("sh", "c", "cmake")
def test_c_and_shell(page, run, tmp_path):
    for sample in samples(page, "c"):
        is_program = "int main(" in sample.code
        source = tmp_path / ("app.c" if is_program else "part.c")
        source.write_text(f'#line {sample.line + 1} "{page}"\n{sample.code}')
        if is_program:
            run("cc", *WARNINGS, source, *run("pkg-config", "--cflags", "--libs", "inferq").split())
            run("./a.out")
        else:
            run("cc", *WARNINGS, *ENGINE_FLAGS, "-fsyntax-only", source)
    for sample in samples(page, "cmake"):
        (tmp_path / "CMakeLists.txt").write_text(sample.code)
        run("cmake", "-B", "build")
        run("cmake", "--build", "build")
    script = write_joined(tmp_path / "page.sh", "set -euo pipefail", page, "sh")
    assert not INSTALLS.search(re.sub("#.*", "", script.read_text())), "mark it `sh install`"
    run("bash", script)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_sample_escapes(page):
    for sample in read_samples(page):
        assert sample.language in ("python", "sh", "c", "cmake", "json", ""), sample
        assert sample.mark in ("", "cluster", "gpu", "install"), sample
        assert sample.mark != "cluster" or page.name == "ray.md", "tests/ray runs only that page's"
        assert sample.mark != "install" or INSTALLS.search(sample.code), sample
        if sample.language == "python":
            compile(sample.code, page, "exec")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.fixture(scope="module")
def sources():
    folders = [path for path in ROOT.glob("[!.]*") if not path.name.startswith("build")]
    return [path for folder in folders for path in folder.rglob("*.[ch]")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_c_files_that_are_named_exist(page, sources):
    named = set(re.findall(r"`([a-z_/]+\.[ch])`", page.read_text())) - READERS_FILES
    assert [name for name in named if not any(path.match(name) for path in sources)] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README.read_text()
    ] == []
