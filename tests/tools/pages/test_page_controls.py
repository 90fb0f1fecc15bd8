"""Each control of explore's page does what it says, for the mouse and for the keyboard."""

import pytest
from browsing import address, both_windows, click, is_in_view, press, search, sight, texts

ZOOM = "document.querySelector('.graph g').getCTM().a"


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.fixture(scope="module")
def fan(run, tmp_path_factory):
    """The page of a module with too many fusions to draw at once, whose values all stay live."""
    folder = tmp_path_factory.mktemp("fan")
    bodies = (
        f"body{n} {{\n p = f32[8] parameter(0)\n ROOT s = f32[8] sine(p)\n}}\n" for n in range(80)
    )
    calls = (
        f" v{n + 1} = f32[8] fusion(v{n // 9}), kind=kLoop, calls=body{n}\n" for n in range(80)
    )
    shapes, names = ", ".join(["f32[8]"] * 80), ", ".join(f"v{n + 1}" for n in range(80))
    root = f" ROOT all = ({shapes}) tuple({names})\n"
    entry = ["ENTRY e {\n v0 = f32[8] parameter(0)\n", *calls, root, "}\n"]
    (folder / "m.hlo").write_text("".join([*bodies, *entry]))
    flags = ("--platform=cpu", "--xla_disable_hlo_passes=cse")
    assert run("hlo-lit", "explore", "m.hlo", "-o", "p.html", "--", *flags, cwd=folder).stdout
    return folder / "p.html"


@both_windows
def test_each_match_in_code_comes_into_view(model, visit):
    page = visit(model().page, "#fusions")
    search(page, "xla.slice_index")
    count = page.locator(".found").count()
    assert count > 1
    for number in (*range(count), 0):
        assert texts(page, ".stops") == [f"{number + 1} of {count} matches"]
        assert is_in_view(page.locator(".now"))
        page.get_by_label("Next match").click()
    assert page.locator(".columns .code").nth(1).evaluate("pane => pane.scrollLeft") > 0
    press(page, "p", "p")
    assert texts(page, ".stops") == [f"{count} of {count} matches"]


def test_each_match_in_a_line_that_is_too_long_to_show_comes_into_view(fan, visit):
    page = visit(fan, "#passes/0")
    search(page, "%v8")
    for _ in range(int(texts(page, ".stops")[0].split()[2])):
        assert is_in_view(page.locator(".now"))
        last = texts(page, "a:has(.now)")
        press(page, "n")
    assert last == ["%v80"]


def test_a_drag_that_starts_on_a_node_pans(fan, visit):
    page = visit(fan, "#graph/0/v3")
    page.get_by_label("Zoom out").click()
    node = next(filter(is_in_view, page.locator(".node:not(.chosen)").all()))
    zoom, (x, y) = page.evaluate(ZOOM), middle(node)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 50, y + 20, steps=5)
    page.mouse.up()
    assert middle(node) == pytest.approx((x + 50, y + 20), abs=1)
    assert (page.evaluate(ZOOM), texts(page, ".node.chosen text")[0]) == (zoom, "v3")


def test_a_double_click_unfolds_a_node_that_has_more_and_enters_one_that_has_none(fan, visit):
    page = visit(fan, "#graph/0/v3")
    click(page, "section", "Fit")
    before = page.locator(".node").count()
    folded = page.locator(".node:has(.more):has-text('fusion')").first
    name, hidden = texts(folded, "text")[0], sum(map(int, texts(folded, ".more")))
    node = page.locator(f".node:has(text:text-is('{name}')) rect")
    place = middle(node)
    page.mouse.dblclick(*place)
    assert (texts(page, "section h2"), page.locator(".node").count()) == (["e"], before + hidden)
    assert middle(node) == pytest.approx(place, abs=1)
    sight(page)
    assert visit(fan, address(page)).locator(".node").count() == before + hidden
    assert middle(node) == pytest.approx(place, abs=1)
    page.mouse.dblclick(*place)
    assert texts(page, "section h2") == [f"body{int(name[1:]) - 1}"]


@both_windows
def test_fit_shows_the_whole_graph(fan, visit):
    page = visit(fan, "#graph/0/v3")
    room, corners = page.locator(".graph").bounding_box(), (("x", "width"), ("y", "height"))

    def fits():
        box = page.locator(".graph > g").bounding_box()
        return all(room[a] <= box[a] and box[a] + box[b] <= room[a] + room[b] for a, b in corners)

    assert not fits()
    click(page, "section", "Fit")
    assert fits()


def test_the_list_of_buffers_stays_put(fan, visit):
    page = visit(fan, "#buffers")
    page.locator("aside .scroll").evaluate("pane => pane.scrollBy(0, 700)")
    sight(page)
    row = page.locator(".item").nth(35)
    place, [name] = middle(row), texts(row, ".grow")
    page.mouse.click(*place)
    assert texts(page, "[aria-selected] .grow") == [name]
    assert middle(page.locator("[aria-selected]")) == place


@pytest.mark.parametrize("view", ["passes/0", "stats", "graph", "buffers", "fusions"])
def test_tab_stops_at_everything_that_can_be_clicked(model, visit, view):
    page = visit(model().page, f"#{view}")
    clickable = page.locator("#view :is(a, button:enabled, .folded, .gap)")
    assert clickable.evaluate_all("all => all.length > 2 && all.every((e) => e.tabIndex === 0)")
    assert page.locator("a:not([href])").count() == 0


def test_the_keyboard_unfolds_a_line_and_follows_a_link(model, visit):
    page = visit(model().page, "#graph/0?q=tanh(")
    page.locator(".item").first.click()
    page.locator(".details").focus()
    press(page, "Tab", "Tab", "Tab", "Enter")
    assert "op_name" in page.inner_text(".details")
    operand = texts(page, ".details .code a")[1]
    press(page, "Tab", "Tab", "Enter")
    assert texts(page, ".node.chosen text")[0] == operand[1:]
