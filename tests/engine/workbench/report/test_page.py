"""The page of `apply --report`, in a real browser."""

import itertools
import shutil
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import sync_playwright

from tests.cli import conftest
from tests.rulekit import rule
from tests.support import ROOT, parse

desk = conftest.desk


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens r.html. No error may show, and nothing else may be fetched."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url.endswith("/r.html") or trouble.append(sent.url))
    yield lambda: page.goto(Path("r.html").resolve().as_uri()) and page
    page.close()
    assert not trouble


def drawn(page, side):
    return page.locator(f"#{side} :is(.op, .fused) text:first-of-type").all_text_contents()


def test_counts_drawings_and_placement(desk, visit):
    line = "apply net.onnx -r fold -r npu.yaml"
    summary = desk.json(f"{line} -o o.onnx --check --report r.html")
    desk.run(f"{line} -o plain.onnx")
    assert Path("o.onnx").read_bytes() == Path("plain.onnx").read_bytes()
    page = visit()
    assert page.inner_text("#dispatches") == f"27 → {summary['dispatches']['after']}"
    assert page.inner_text("#check") == "passed"
    assert "BatchNormalization\t6\t0" in page.inner_text("#ops")
    assert page.locator("#rules button").count() == len(summary["fired"])
    assert drawn(page, "before") == ["Conv", "BatchNormalization"]
    assert drawn(page, "after") == ["Conv"]
    page.click("#next")
    assert "block1.conv1" in page.inner_text("#where")
    page.click("#rules button:has-text('pad-conv')")
    assert drawn(page, "before") == ["Pad", "Conv"]
    rows = [row.split("\t") for row in page.locator("#nodes tbody tr").all_inner_texts()]
    plan = summary["placement"]["nodes"]
    assert {row[0]: row[2] for row in rows} == {name: plan[name]["device"] for name in plan}


def test_boxes_do_not_overlap_and_hold_their_text(desk, visit):
    desk.run("apply net.int8.onnx -o o.onnx -r fuse --report r.html")
    page = visit()
    page.fill("#search", "block2.add")
    assert drawn(page, "after")[0].startswith("ConvTail")
    assert page.locator("#before").evaluate("frame => frame.scrollWidth <= frame.clientWidth")
    script = """boxes => boxes.map(box => [box, box.parentNode].map(e => e.getBBox()).map(
        b => [b.x, b.y, b.x + b.width, b.y + b.height]))"""
    boxes = page.locator("#before rect").evaluate_all(script)
    assert len(boxes) > 8 and all(
        frame == pytest.approx(with_text, abs=0.01) for frame, with_text in boxes
    )
    for (a, _), (b, _) in itertools.combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_names_stay_text(desk, visit):
    name = "<script>console.log(1)</script><!--<img src=x>{{ 7 * 7 }}\"'&amp;"
    model = parse("g (float[4] x) => (float[4] y) { t = Neg(x)  y = Relu(t) }")
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.output[0].name = name
    onnx.save(model, "<b>.onnx")
    desk.rules(rule("Relu(Neg(x))", "Relu(x)", name="<i>", doc="</script><u>"))
    desk.run("apply '<b>.onnx' -o o.onnx -r r.yaml -r npu.yaml --check --report r.html", code=1)
    page = visit()
    assert page.inner_text("#check") == "failed" and page.inner_text("h1") == "<b>.onnx"
    assert all(name in page.inner_text(part) for part in ("#where", "#comparison", "#nodes"))
    assert page.inner_text("#rule-name") == "<i>" and page.inner_text("#rule-doc") == "</script><u>"
    assert page.locator("script").count() == 2 and page.locator("img, u").count() == 0


@pytest.mark.slow
def test_five_thousand_nodes_build_only_what_is_shown(desk, visit):
    body = "\n".join(f"[n{i}] v{i + 1} = {('Neg', 'Relu')[i % 2]}(v{i})" for i in range(5000))
    desk.model(f"g (float[4] v0) => (float[4] v5000) {{ {body} }}")
    desk.rule("Relu(Neg(x))", "fuse: Pair")
    desk.run("apply m.onnx -o o.onnx -r r.yaml -r npu.yaml --report r.html")
    page = visit()
    assert Path("r.html").stat().st_size < 3e6 and page.locator("*").count() < 1000
    page.fill("#search", "n4998")
    assert page.inner_text("#count") == "of 1" and "n4998, n4999" in page.inner_text("#where")
    page.click("#nodes-controls button:has-text('Next')")
    assert "51 to 100 of 2500" in page.inner_text("#nodes-controls")
    page.fill("#nodes-controls input", "n4998")
    assert page.locator("#nodes tbody tr").count() == 1
    page.fill("#graph-search", "n3000")
    assert "n3000" in page.text_content("#graph .chosen")
    page.click("#graph-next")
    assert page.inner_text("#graph-range") == "nodes 1531 to 1590 of 2500"


def test_a_run_in_which_nothing_fires(desk, visit):
    desk.model("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    desk.run("apply m.onnx -o o.onnx --report r.html")
    assert visit().inner_text("#no-rule") == "No rule fired."


def test_the_placement_is_drawn_by_device_with_its_transfers(desk, visit):
    vendor = ROOT / "tests/data/toolchain/vendor.yaml"
    line = f"apply net.onnx -o o.onnx -r fold -r {vendor} --require npu --report r.html"
    plan, page = desk.json(line, code=1)["placement"], visit()
    script = (
        "boxes => boxes.map(b => [b.lastChild.textContent, getComputedStyle(b.children[1]).fill])"
    )
    fills = dict(page.locator("#graph .node").evaluate_all(script))
    assert fills.keys() == plan["nodes"].keys()
    pairs = {(about["device"], fills[name]) for name, about in plan["nodes"].items()}
    assert len(pairs) == len(set(fills.values())) == 2
    moves = page.locator("#graph .transfer text:first-of-type").all_text_contents()
    assert sorted(moves) == sorted(f"{t['from']} → {t['to'][0]}" for t in plan["transfers"])
    assert page.locator("#graph .misfit").count() == len(plan["misfits"])
    page.click("#graph .node:has-text('MaxPool')")
    assert page.inner_text("#graph-about") == "pool is on host: no rule puts MaxPool on npu"
