"""--stage=html draws XLA's graphs with no network."""

import contextlib
import re
import subprocess
import sys

import pytest
from browsing import both_windows, click, is_in_view, texts

# Each node's box without and with its text, and where each edge starts and ends.
DRAWING = """() => {
  // Far zoomed out, the browser rounds a line of text up to whole pixels.
  document.querySelector("#rendered svg > g").removeAttribute("transform");
  const box = ({ x, y, width, height }) => [x, y, x + width, y + height];
  const pair = ({ x, y }) => [x, y];
  const ends = (path) => [0, path.getTotalLength()].map((at) => pair(path.getPointAtLength(at)));
  const all = (selector) => [...document.querySelectorAll(selector)];
  return {
    nodes: all(".node rect").map((each) => [box(each.getBBox()), box(each.parentNode.getBBox())]),
    edges: all(".edge path").map(ends),
  };
}"""
# Keeps the DOT text that the viewer asks to have drawn.
NEXT_FRAME = """(frame) => new Promise((done) => {
  const { graphviz } = window["@hpcc-js/wasm"];
  const { layout } = graphviz;
  graphviz.layout = (dot) => ((graphviz.layout = layout), setTimeout(done, 0, dot), layout(dot));
  location.hash = `#frame${frame}`;
})"""


def is_program(file):
    return file.read_bytes().startswith(b"#!")


@contextlib.contextmanager
def served(file):
    """From XLA 0.11 the viewer is a program, which serves its page on this machine."""
    if not is_program(file):
        yield file
        return
    # With a browser named that is no window, it opens none.
    command, env = [sys.executable, "-u", file], {"BROWSER": "true"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            yield next(url for line in server.stdout for url in re.findall(r"http://\S+", line))
        finally:
            server.kill()


@pytest.fixture
def viewer(model, hlo_opt, platform, visit, tmp_path):
    file = tmp_path / "viewer.html"
    done = hlo_opt(model().module, f"--platform={platform}", "--stage=html", f"--o={file}")
    # A browser cannot open a program, so hlo-opt says how to start it.
    hints = re.findall(r"hlo-opt: note: .* run python3 (.*)\n", done.stderr)
    assert (done.returncode, hints) == (0, [str(file)] if is_program(file) else []), done.stderr
    with served(file) as place:
        tab = visit(place, ready="#rendered .node")
        yield tab
        # A request under way would fail as the server ends.
        tab.goto("about:blank")


def touches(point, box, side):
    return box[0] <= point[0] <= box[2] and abs(point[1] - box[side]) < 6


@pytest.mark.slow
def test_every_frame_has_the_nodes_and_edges_of_its_dot_text(viewer):
    frames, checked = len(texts(viewer, "#frames_list li")), 0
    for frame in range(1, frames):
        dot = viewer.evaluate(NEXT_FRAME, frame)
        drawing = viewer.evaluate(DRAWING)
        names = re.findall(r"(?m)^(\w+) \[label=<", dot)
        boxes = dict(zip(names, (box for box, _ in drawing["nodes"]), strict=True))
        ends = re.findall(r"(?m)^(\w+) -> (\w+)", dot)
        for (tail, head), (start, end) in zip(ends, drawing["edges"], strict=True):
            assert touches(start, boxes[tail], 3)
            assert touches(end, boxes[head], 1)
            checked += 1
        for at, (a, with_text) in enumerate(drawing["nodes"]):
            assert with_text == pytest.approx(a, abs=2)
            for b, _ in drawing["nodes"][:at]:
                assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    assert checked > 50


@both_windows
def test_it_zooms_and_leads_from_a_node_to_its_frame(viewer):
    zoom = "document.querySelector('#rendered svg > g').getCTM().a"
    start = viewer.evaluate(zoom)
    viewer.get_by_label("Zoom out").click()
    assert viewer.evaluate(zoom) == pytest.approx(0.8 * start, rel=1e-3)
    viewer.get_by_text("Fit", exact=True).click()
    assert all(map(is_in_view, viewer.locator("#rendered .node").all()))
    name = next(e for e in texts(viewer, "#frames_list li")[1:] if e in texts(viewer, "tspan"))
    click(viewer, "#rendered", name)
    viewer.locator("#frames_list .selected").get_by_text(name, exact=True).wait_for()
