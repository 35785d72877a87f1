"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import inspect
import re
import sys
import types
from pathlib import Path

import pytest

import layerkit as lk
from layerkit import estimators, tables

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = "api.md", "ops.md"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def pages(paths):
    return pytest.mark.parametrize("page", paths, ids=lambda path: path.name)


@pages([page for page in PAGES if BLOCK.search(read(page))])
def test_code_blocks_run(page, tmp_path, monkeypatch):
    """A page is one script, which starts in an empty folder."""
    text, script = read(page), types.ModuleType("page")
    if re.search(r"""engine=["']native""", "".join(BLOCK.findall(text))):
        pytest.importorskip("llvmlite")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, script.__name__, script)
    lk.utils.set_random_seed(0)
    for block in BLOCK.finditer(text):
        blank_lines = "\n" * text.count("\n", 0, block.start(1))  # so errors name the page's line
        exec(compile(blank_lines + block[1], str(page), "exec"), vars(script))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages(PAGES)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def public_names(module):
    """`__all__` or, without one, the classes that the module defines."""
    if hasattr(module, "__all__"):
        return set(module.__all__)
    classes = inspect.getmembers(module, inspect.isclass)
    own = {cls.__name__ for _, cls in classes if cls.__module__ == module.__name__}
    return {name for name in own if not name.startswith("_")}


def test_the_reference_names_everything_public():
    exported = [getattr(lk, name) for name in lk.__all__]
    modules = [lk, lk.optimizers.schedules, lk.datasets, lk.saving, lk.testing, estimators, tables]
    modules += filter(inspect.ismodule, exported)
    names = set().union(*map(public_names, modules))
    # What one part of the package needs from another.
    plumbing = {
        *("ensure_built", "family", "get_state", "index_limit", "nest", "own_weights", "recipe"),
        *("require_initialized", "require_topology", "set_state", "sublayers"),
    }
    names |= {name for name in dir(lk.Sequential) if not name.startswith("_")} - plumbing
    code = " ".join(
        re.findall(r"`([^`]+)`", "".join(BLOCK.sub("", read(ROOT / "docs" / n)) for n in REFERENCE))
    )
    assert names - set(re.findall(r"\w+", code)) == set()
