import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_is_current():
    script = runpy.run_path(str(ROOT / "tools/operators_page.py"))
    assert (ROOT / "docs/operators.md").read_text() == script["page"](), script["__doc__"]
