"""docs/environment.md lists every environment variable that the product uses."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = ("cli", "compat", "include", "python", "src")
SUFFIXES = (".c", ".cu", ".h", ".pth", ".py")
# inferq's own names count wherever they are a whole string, since some reach getenv indirectly.
USES = re.compile(
    r'(?:(?:[gs]etenv|iq_environment_\w+)\(|environ(?:\.\w+\(|\[))\s*"(\w+)"|"(INFERQ_\w+)"'
)


def test_the_page_lists_every_variable_of_the_product():
    used = {
        direct or own
        for folder in PRODUCT
        for path in (ROOT / folder).rglob("*")
        if path.suffix in SUFFIXES
        for direct, own in USES.findall(path.read_text(encoding="utf-8"))
    }
    assert {"INFERQ_ORT_LIBRARY", "INFERQ_STRICT", "TERM"} <= used
    page = (ROOT / "docs/environment.md").read_text(encoding="utf-8")
    for_users, _ = page.split("## Tests and benchmarks")
    first_cells = "".join(re.findall(r"^\|[^|]*", for_users, re.MULTILINE))
    assert used - set(re.findall(r"`(\w+)`", first_cells)) == set()
