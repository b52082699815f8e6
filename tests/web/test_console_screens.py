"""Every screen of the console passes axe-core, and fits a narrow phone. In Chromium, with a scripted model."""

import pytest

from tests.support.node import CACHE
from tests.web.screens import DESKTOP, resizer, tour

AXE = CACHE / "npm/web/node_modules/axe-core/axe.min.js"
SERIOUS = """async (options) => (await axe.run({ resultTypes: ["violations"], ...options })).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical")
  .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html.slice(0, 150)}`))"""
MISFITS = """() => [
  ...[...document.querySelectorAll("html, main, header, footer, .scroller, .timeline, .sessions, .fields")]
    .filter((box) => box.scrollWidth > box.clientWidth),
  ...[...document.querySelectorAll("h1")]
    .filter((name) => name.checkVisibility() && name.clientWidth < Math.min(name.scrollWidth, 180)),
].map((element) => element.cloneNode().outerHTML)"""


@pytest.mark.skipif(not AXE.exists(), reason="needs the programs of tests/web/package.json: see .ci/run")
@pytest.mark.timeout(300)
def test_every_screen_passes_axe_in_light_and_dark_and_fits_320_px(site, context):
    faults = {}
    with context.new_page() as page:
        page.add_init_script(path=AXE)
        resize = resizer(page)
        resize(DESKTOP)
        for name in tour(site, page):
            page.emulate_media(color_scheme="dark")
            faults[name, "dark"] = page.evaluate(SERIOUS, {"runOnly": ["color-contrast", "link-in-text-block"]})
            page.emulate_media(color_scheme="light")
            faults[name, "light"] = page.evaluate(SERIOUS, {})
            resize({"width": 320, "height": 640})
            faults[name, "narrow"] = page.evaluate(MISFITS)
            resize(DESKTOP)
    assert {where: found for where, found in faults.items() if found} == {}
