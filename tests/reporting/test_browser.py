"""Every kind of page, laid out by Chromium at laptop and phone width."""

import html
import json
import re
import shutil
import subprocess

import pytest

from hwnleq.reporting.page import render_page
from tests.reporting.samples import HOSTILE, KINDS

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
WIDTHS = (1280, 360)
MEASURE = """
onload = () => {
  const results = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    for (const details of all("details")) details.open = true;
    results[frame.title] = {
      text: page.body.innerText,
      sections: all("section").map(section => section.id),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      clipped: all(".tiles b, .breakdown span, .utilization div").filter(
        each => each.scrollWidth > each.clientWidth + 3).map(each => each.outerHTML),
      scrolled: all(".scroll").filter(each => each.scrollWidth > each.clientWidth).length,
      images: all("img").map(image => image.naturalWidth),
      external: all("script, [onerror], :is([src], [href]):not([src^=data], [href^=data])").length,
    };
  }
  document.body.textContent = JSON.stringify(results);
};
"""


@pytest.fixture(scope="module")
def measurements(tmp_path_factory):
    """The browser's measurements, by kind and width."""
    if not (browser := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("Chromium is not installed")
    pages = {kind: render_page(report) for kind, report in KINDS.items()}
    pages["planted"] = '<script></script><img src="data:,"><p style="width:2000px">wide</p>'
    frames = [
        f'<iframe title="{kind} {width}" width="{width}" srcdoc="{html.escape(page)}"></iframe>'
        for kind, page in pages.items()
        for width in WIDTHS
    ]
    directory = tmp_path_factory.mktemp("browser")
    page = directory / "frames.html"
    page.write_text(f'<meta charset="utf-8"><script>{MEASURE}</script>{"".join(frames)}', "utf-8")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={directory}",
        *offline,
    ]
    command = [browser, *options, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_page_fits_and_needs_nothing_else(measurements, kind, width):
    page = measurements[f"{kind} {width}"]
    assert (page["overflow"], page["clipped"], page["external"]) == (0, [], 0)
    assert all(page["images"])
    assert not re.search(r"\b(None|nan|inf|Undefined)\b", page["text"])


def test_the_measurements_see_planted_faults(measurements):
    page = measurements["planted 1280"]
    assert page["overflow"] and page["external"] and not all(page["images"])


def test_a_whole_run_shows_every_figure_without_scrolling_sideways(measurements):
    page = measurements["whole 1280"]
    assert page["sections"] == ["quality", "breakdown", "hardware", "checks", "training", "layers"]
    assert (len(page["images"]), page["scrolled"]) == (5, 0)
    for figure in ("+0.96 dB", "6.50e-4", "12,000", "247", "21,300", "62.5 Mb/s", "fixed<20,6>"):
        assert figure in page["text"]
    assert "Vivado has not confirmed" in page["text"]


def test_a_partial_run_claims_no_hardware(measurements):
    assert "hardware" not in measurements["until export 1280"]["sections"]
    assert "Yosys and vendor tools: not run" in measurements["32 lanes 1280"]["text"]
    assert "quality" not in measurements["bare model 1280"]["sections"]


def test_names_stay_text(measurements):
    assert measurements["hostile names 1280"]["text"].count(HOSTILE.partition("\x1b")[0]) >= 6
