"""axe-core finds no serious fault in a page, and all text has the contrast of WCAG's level AA."""

import pytest
from browsing import faults_in, windows


@pytest.mark.slow
@windows((1280, "light"), (1280, "dark"))
def test_no_view_of_a_compile_has_a_fault(model, visit):
    page = visit(model().page)
    for view in ("passes?q=tanh", "stats", "graph/0?q=sort", "buffers", "fusions?q=float"):
        page.evaluate("to => (location.hash = to, followAddress())", f"#{view}")
        assert faults_in(page) == [], view
