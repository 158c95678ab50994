"""Runs the snippets of the README and the docs, and checks what they quote and link to."""

import importlib.util
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from small_models import HEAD, build, mlp, normal

import ingot

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()

# Snippets that need more than this build, or that never end. Other tests cover their subjects.
LEFT_OUT = ("cuda", "rapidocr", "smollm2", ".so", "ingot serve")

IMAGES = build("g (float[batch, 3, 224, 224] x) => (y) { y = Conv(x, w) }", w=normal(4, 3, 1, 1))
# The m.onnx of a snippet that has these words.
MODELS = {
    "image": IMAGES,
    "224": IMAGES,
    "head.": build(
        'g (float[batch, 64] x) => (y) { y = MatMul(x, "head.weight") }', **{"head.weight": HEAD}
    ),
    "attention/": build(
        'g (float[batch, 24] x) => (y) { hidden = Neg(x) "a/attention/b" = Abs(hidden)'
        ' y = Neg("a/attention/b") }'
    ),
    "past": build(
        "g (float[1] token, float[length] past) => (y, present) {"
        " present = Concat <axis = 0> (past, token)  y = ReduceSum(present) }"
    ),
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(block):
    return [line for line in block.replace("\\\n", "").splitlines() if line.startswith("ingot ")]


def snippets(language):
    for page in PAGES:
        for number, block in enumerate(blocks(page.read_text(), language)):
            if language == "sh":
                lines = [c for c in commands(block) if not any(word in c for word in LEFT_OUT)]
                block = "\n".join(lines)
            if block and not any(word in block for word in LEFT_OUT):
                yield pytest.param(block, id=f"{page.stem}-{number}")


def prepare(snippet):
    """Writes the files that the docs take for granted, and gives the variables."""
    source = next((model for word, model in MODELS.items() if word in snippet), mlp())
    Path("m.onnx").write_bytes(source)
    Path("examples").symlink_to(ROOT / "examples")
    model = ingot.compile(source, dims={"batch": (1, 32)} if b"batch" in source else None)
    model.save("m.ingot")
    np.save("x.npy", x := normal(1, 24))
    entry = {"dtype": "F32", "shape": HEAD.shape, "data_offsets": [0, HEAD.nbytes]}
    header = json.dumps({"head.weight": entry}).ljust(120).encode()
    Path("head.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + HEAD.tobytes()
    )
    arrays = {"x": x, "y": normal(1, 20), "weights": normal(2, 2), "other": -HEAD}
    arrays |= {"token": normal(1), "saved": normal(3), "other_buffer": np.empty(1 << 20, np.uint8)}
    return {"__name__": "__main__", "np": np, "ingot": ingot, "model": model, **arrays}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("snippet", list(snippets("python")))
def test_python_snippet_runs(snippet):
    names = prepare(snippet)
    if "torch" in snippet:
        if not importlib.util.find_spec("onnxscript"):
            pytest.skip("needs torch and onnxscript")
        torch = names["torch"] = pytest.importorskip("torch")
        names |= {"module": torch.nn.Conv2d(3, 4, 3), "x": torch.ones(2, 3, 16, 16)}
    exec(snippet, names)


@pytest.mark.parametrize("snippet", list(snippets("sh")))
def test_commands_run(snippet):
    prepare(snippet)
    quick = snippet.replace("ingot bench", "ingot bench --seconds 0")
    subprocess.run(["bash", "-ec", quick], check=True)


def as_pattern(excerpt):
    return ".*".join(re.escape(part.strip()) for part in excerpt.split("..."))


def test_the_walk_shows_the_real_graphs():
    command = ["ingot", "info", ROOT / "examples/digits/digits.onnx", "--passes"]
    passes = subprocess.check_output(command, text=True).split("== after")
    for shown, graph in zip(blocks(ARCHITECTURE, "text"), (passes[1], passes[-1]), strict=True):
        for line in shown.splitlines():
            assert re.search(as_pattern(line), graph), line


def test_the_architecture_names_and_quotes_real_code():
    places = re.findall(r"`([\w:]+)`\s+\(`(\w+/[\w/.]+)`\)", ARCHITECTURE)
    assert places
    for name, file in places:
        assert re.search(rf"\b{name}\b", (ROOT / "src" / file).read_text()), (name, file)
    words = " ".join(file.read_text() for file in ROOT.glob("src/**/*.[ch]*")).split()
    source = " ".join(words)
    for block in blocks(ARCHITECTURE, "cpp"):
        for excerpt in block.split("\n...\n"):
            assert " ".join(excerpt.split()) in source, excerpt


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
