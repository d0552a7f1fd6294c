"""What the package writes, read back: reports in a browser or a text extractor, LaTeX, and model files."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import msgspec
import pytest
from pypdf import PdfReader

from covastats.report import Bullets, Figure, Note, Paragraph, describe
from covastats.storage.design import SavedDesign, saved_design
from covastats.storage.file import checksum

PHONE, DESKTOP = 360, 1280


@dataclass(frozen=True)
class Visit:
    """What the browser saw. ``text`` is the page's prose and tables, ``figure_text`` that of its figures."""

    text: str
    figure_text: list[str]
    errors: list[str]
    requests: list[str]
    sideways_scroll: int
    ids: list[str]
    broken_links: list[str]


_INSPECT = """() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const targets = [
        ...all('[href^="#"]').map(node => node.getAttribute("href").slice(1)),
        ...all("[clip-path]").map(node => node.getAttribute("clip-path").slice(5, -1)),
    ];
    const seen = {
        figure_text: all("svg text").map(node => node.textContent),
        sideways_scroll: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        ids: all("[id]").map(node => node.id),
        broken_links: targets.filter(id => !document.getElementById(id)),
    };
    all("details").forEach(node => node.open = true);
    all("svg").forEach(node => node.remove());
    return {...seen, text: document.body.innerText};
}"""


def visit(browser, path, width=PHONE):
    """Open a file with the network off, and record what a reader would meet."""
    address, errors, requests = Path(path).resolve().as_uri(), [], []
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.on("console", lambda line: errors.append(line.text) if line.type in ("error", "warning") else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    seen = page.evaluate(_INSPECT)
    page.close()
    return Visit(errors=errors, requests=[url for url in requests if url != address], **seen)


def assert_sound(seen):
    """No errors, requests, sideways scroll, clashing ids or links to nowhere."""
    assert seen.errors == []
    assert seen.requests == []
    assert seen.sideways_scroll == 0
    assert len(set(seen.ids)) == len(seen.ids)
    assert seen.broken_links == []


def pdf_pages(path):
    """The text of each page, with each run of white space as one space."""
    return [" ".join(page.extract_text().split()) for page in PdfReader(path).pages]


def pdf_text(path):
    """The text of the whole PDF."""
    return " ".join(pdf_pages(path))


def compile_latex(body, folder, packages=r"\usepackage{booktabs}"):
    """The text that pdflatex sets. Without pdflatex the calling test is skipped."""
    if shutil.which("pdflatex") is None:
        pytest.skip("no pdflatex on PATH, so the LaTeX cannot be compiled")
    source = rf"\documentclass{{article}}{packages}\begin{{document}}{body}\end{{document}}"
    Path(folder, "page.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
    return pdf_text(Path(folder, "page.pdf"))


def outline_of(results, **options):
    """The document, without the time that drawing takes."""
    with mock.patch.object(Figure, "draw", lambda plot, caption: Figure("", caption)):
        return describe(results, **options)


def prose(document):
    """The sentences of a document, without its tables and captions."""
    texts = [block.text for block in document.blocks if isinstance(block, Note | Paragraph)]
    return " ".join(texts + [item for b in document.blocks if isinstance(b, Bullets) for item in b.items])


def saved_text(results):
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        results.save(path)
        return path.read_text()


def forge(path, document):
    """Write a changed document with a checksum that fits, so that the checks behind it are reached."""
    path.write_text(json.dumps({**document, "checksum": checksum(document["model"])}))
    return path


def through_a_file(encoder):
    """The encoder that loading gives back."""
    text = json.dumps(msgspec.to_builtins(saved_design(encoder)), allow_nan=False)
    return msgspec.convert(json.loads(text), SavedDesign).restore()
