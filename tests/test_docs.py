import importlib
import re
import shutil

import pytest

from tests.helpers import REPOSITORY


@pytest.fixture
def update_docs(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module("update_docs")


def test_relative_links_resolve(update_docs):
    pages = update_docs.list_pages()
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_generated_blocks_are_current(update_docs):
    stale_pages = [page for page in update_docs.list_pages() if update_docs.render_page(page) != page.read_text()]
    assert stale_pages == [], "run python benchmarks/update_docs.py"


def test_rendering_replaces_only_the_generated_blocks(update_docs, tmp_path):
    template = "intro\n<!-- a -->\n{}<!-- /a -->\ntext\n<!-- a -->\n{}<!-- /a -->\nend\n"
    page = tmp_path / "page.md"
    page.write_text(template.format("stale\nrows\n", ""))
    assert update_docs.render_page(page, {"a": lambda: r"| \1 |"}) == template.format("| \\1 |\n", "| \\1 |\n")


@pytest.mark.parametrize(
    ("text", "message"), [("<!-- b -->\n<!-- /b -->\n", "has the block 'b'"), ("<!-- a -->\nrows\n", "unpaired marker")]
)
def test_rendering_rejects_an_unknown_or_unpaired_marker(update_docs, tmp_path, text, message):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(ValueError, match=message):
        update_docs.render_page(page, {"a": str})


def test_python_examples_run(update_docs, phantoms, tmp_path, monkeypatch):
    shutil.copy(phantoms / "images/phantom_000.dcm", tmp_path / "scan.dcm")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for page in update_docs.list_pages():
        if page.name == "export.md":  # tests/serving/test_export.py runs its example in a process without torch
            continue
        for example in re.findall(r"(?s)```python\n(.*?)```", page.read_text()):
            exec(example, namespace)
    assert namespace["scan"].spacing_mm is not None
    assert namespace["findings"].lesions
    assert namespace["logits"].shape == (1, 1, 224, 224)
