"""Every example in the README, the manual and the docstrings runs."""

import ast
import doctest
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import covastats as cs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of code, and any block of text that follows it directly, which is its output.
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


def run_console(code):
    """Run the lines that start with a prompt."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", code, re.MULTILINE):
        done = subprocess.run(
            command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "console":
            run_console(code)
            continue
        exec(compile(code, str(page), "exec"), namespace)
        printed = capsys.readouterr().out
        if shown:
            assert printed.split() == shown.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


MODULES = [info.name for info in pkgutil.walk_packages(cs.__path__, "covastats.") if "__" not in info.name]


def test_docstring_examples(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    outcomes = [
        doctest.testmod(importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE)
        for name in MODULES
    ]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


def test_the_reference_describes_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in cs.__all__ if f"cs.{name}" not in reference] == []
    for module in ("plots", "report"):
        names = set(importlib.import_module(f"covastats.{module}").__all__) - set(cs.__all__)
        assert [name for name in names if f"`{name}`" not in reference] == []


def test_the_reference_gives_the_arguments_and_defaults_of_the_code():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    calls = re.findall(r"`\.?([\w.]+)\(([^`]+)\)`", reference)
    assert len(calls) > 40
    owners = (cs.Results, cs.Tree, cs.COVA, cs.GaussianClasses)
    for name, arguments in calls:
        if name.startswith("Model"):
            continue
        if "." in name:
            function = pkgutil.resolve_name(re.sub(r"^cs\.", "covastats.", name))
        else:
            function = next(getattr(owner, name) for owner in owners if hasattr(owner, name))
        parameters = inspect.signature(function).parameters
        call = ast.parse(f"f({arguments.removesuffix(', ...')})", mode="eval").body
        shown = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        assert shown == {key: parameters[key].default for key in shown}, name
