"""The examples in the manual and the notebooks run, each page in a namespace of its own."""

import json
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent


def examples(path):
    if path.suffix == ".ipynb":
        cells = json.loads(path.read_text())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return re.findall(r"^```python\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [path for pattern in ("README.md", "docs/*.md", "notebooks/*.ipynb") for path in sorted(ROOT.glob(pattern))]


@pytest.mark.slow
@pytest.mark.parametrize("path", [path for path in PAGES if examples(path)], ids=lambda path: path.name)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    namespace = {"__name__": "__main__"}
    for example in examples(path):
        exec(compile(example, path.name, "exec"), namespace)
    plt.close("all")


def test_links_between_pages_lead_somewhere():
    links = [(path, link) for path in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", path.read_text())]
    assert links
    assert not [(path.name, link) for path, link in links if not (path.parent / link).exists()]


def test_the_api_reference_is_up_to_date():
    from tools.api_reference import reference

    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == reference(), "run `make docs`"


def test_the_table_of_defaults_is_up_to_date():
    from tools.api_reference import with_defaults

    page = (ROOT / "docs/minimize.md").read_text(encoding="utf-8")
    assert page == with_defaults(page), "run `make docs`"


def test_every_public_name_has_an_example():
    from tools.api_reference import MODULES

    members = {
        f"{prefix}.{name}": getattr(module, name) for prefix, module in MODULES.items() for name in module.__all__
    }
    assert not [name for name, member in members.items() if callable(member) and ">>>" not in (member.__doc__ or "")]
