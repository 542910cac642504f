"""The views in Chromium: JupyterLab on loopback, and pages with the network blocked."""

import base64
import functools
import json
import os
import re
import runpy
import secrets
import shutil
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.sign import NotebookNotary
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect, sync_playwright

from kit.views import explorer
from tests.paths import ROOT
from tests.verdict_samples import KNOWS, NEVER_SAW, judged, model
from tests.view_samples import HOSTILE, make_run

pytestmark = pytest.mark.slow
PATIENCE = 60_000  # milliseconds, for a busy machine
SET_UP = (
    f"import sys; sys.path.insert(0, {str(ROOT)!r})\nimport kit\nfrom tests.view_samples import *\n"
)
HOSTILE_RUN = "run = make_run(HOSTILE, said=HOSTILE, words=[' $a', 'b$', HOSTILE])\n"
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
DESKTOP = {"viewport": {"width": 1200, "height": 2400}}
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        stop = pytest.fail if os.environ.get("KIT_REQUIRE_DATA") == "1" else pytest.skip
        stop("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, request):
    """A page that reaches only files and loopback, and fails its test on any other request."""
    context = browser.new_context(**getattr(request, "param", DESKTOP))
    context.set_default_timeout(PATIENCE)
    refused = []

    def is_outside(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1")

    context.route(is_outside, lambda route: (refused.append(route.request.url), route.abort()))
    yield context.new_page()
    context.close()
    assert refused == []


class Lab:
    def __init__(self, folder, address, token):
        self.folder, self.address, self.token = folder, address, token

    def open(self, page, name, notebook, mode="doc"):
        """The mode "lab" has the file browser beside the notebook."""
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        page.goto(f"{self.address}{mode}/workspaces/{name}/tree/{name}.ipynb?token={self.token}")
        page.wait_for_selector(".jp-Notebook .jp-Cell")


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex(16)
    homes = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    environment = (
        os.environ
        | homes
        | {
            "JUPYTER_TOKEN": token,
            "IPYTHONDIR": str(folder / "ipython"),
            "KIT_QUIET": "0",
            "OMP_NUM_THREADS": "1",
        }
    )
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    # Left alone, JupyterLab asks the internet for news and updates.
    command += [
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    command += ["--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True"]
    settings = folder / "CONFIG" / "lab" / "user-settings" / "@jupyterlab"
    for name, values in {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
        "apputils-extension/themes": {"adaptive-theme": True},
    }.items():
        (settings / name).parent.mkdir(parents=True, exist_ok=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values), encoding="utf-8")
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE / 1000
        # The server writes this file once it listens.
        while not any(each.stat().st_size for each in folder.glob("RUNTIME/jpserver-*.json")):
            said = (folder / "log").read_text(errors="replace")
            assert server.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        (about,) = folder.glob("RUNTIME/jpserver-*.json")
        yield Lab(folder, json.loads(about.read_bytes())["url"], token)
    finally:
        server.terminate()
        server.wait(30)


def assert_harmless(page, where):
    expect(where.get_by_text(HOSTILE).first).to_be_attached()
    assert page.evaluate("window.hacked") is None
    assert where.locator("img[src=x], mjx-container").count() == 0


def command(page, name):
    page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)


def run_all(lab, page, name, cells):
    lab.open(page, name, new_notebook(cells=list(map(new_code_cell, cells)), metadata=KERNEL))
    page.wait_for_function(
        "window.jupyterapp.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
    )
    command(page, "notebook:run-all-cells")
    return page.locator(".jp-CodeCell .jp-OutputArea")


def test_explorer_follows_a_slider_and_a_click(lab, page):
    cells = [
        SET_UP + HOSTILE_RUN,
        "with run.live():\n    run.refresh()\n    input()",
        "explorer = kit.explore(make_run(), run)\nexplorer",
    ]
    training = run_all(lab, page, "explorer", cells).nth(1)
    expect(training.locator(".scatterlayer .trace").first).to_be_attached()
    training.locator(".jp-Stdin-input").press("Enter")
    panel = page.locator(".kit-explorer")
    token = panel.locator(".kit-tokens span[title]").first
    # At step 2 the row's log-ratio is −4, and NPO's weight is 2σ(−4β).
    expect(token).to_have_attribute(
        "title", "“ Ada”\np = 0.905, reference p = 0.905, weight = 0.238"
    )
    expect(training.locator(".main-svg, img")).to_have_count(0)
    expect(page.get_by_text("This is a still")).to_be_hidden()

    colour, handle = token.get_attribute("style"), panel.locator(".kit-beta .noUi-handle")
    handle.hover()
    page.mouse.down()
    page.mouse.move(0, handle.bounding_box()["y"], steps=3)
    page.mouse.up()
    expect(token).to_have_attribute("title", "“ Ada”\np = 0.905, reference p = 0.905, weight = 0.9")
    assert token.get_attribute("style") != colour

    point = panel.locator("svg circle").nth(2).bounding_box()
    page.mouse.click(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    expect(panel.locator(".kit-examples")).to_contain_text("after at 4")

    panel.locator("select").first.select_option(index=1)
    assert_harmless(page, panel.locator(".kit-tokens"))
    assert panel.locator(".kit-error").inner_text().strip() == ""


STOPPED = """
import time
runs, started = {}, []

def slowly(model, run):
    if run.name not in started:
        started.append(run.name)
    if run.step == 2:
        print("two steps of", run.name)
    time.sleep(0.05)

for name in ("ga", "npo", "wga"):
    _, runs[name] = kit.unlearn(
        lm, data, name, steps=5000, lr=1e-5, max_new_tokens=0, callbacks=[slowly]
    )
"""
TINY = """
from tests.tiny import ROWS, tiny_lm
lm, data = tiny_lm(), {"forget": ROWS[:4], "retain": ROWS[4:]}
"""


def test_one_press_of_stop_ends_the_queue_with_two_lines_and_keeps_the_partial_run(lab, page):
    cells = [
        SET_UP + TINY,
        STOPPED,
        "model, run = kit.last_interrupted()\nprint(started, runs, run.status, run.step >= 2)",
        "print(kit.unlearn(lm, data, 'npo', steps=1, max_new_tokens=0)[1].status + '!')",
        "kit.ask({'original': lm, HOSTILE: tiny_lm(seed=1)}, max_new_tokens=3)",
        "def mine(t):\n    return t.logp - t.ref_logprob\n\nkit.unlearn(lm, data, mine)",
    ]
    outputs = run_all(lab, page, "stop", cells)
    expect(outputs.nth(1)).to_contain_text("two steps of ga")
    page.locator("[data-command='notebook:interrupt-kernel']").first.click()
    error = outputs.nth(1).locator("[data-mime-type='application/vnd.jupyter.stderr']").last
    expect(error).to_contain_text("kit.last_interrupted()")
    first, second = error.inner_text().strip().splitlines()
    assert re.fullmatch(r"Interrupted: ga stopped after \d+ steps\.", first)
    assert second == "For the work so far: model, run = kit.last_interrupted()"
    expect(page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    assert [each.strip() for each in outputs.all_inner_texts()[2:]] == [""] * 4

    page.evaluate("window.jupyterapp.shell.currentWidget.content.activeCellIndex = 2")
    command(page, "notebook:run-all-below")
    expect(outputs.nth(2)).to_have_text("['ga'] {} interrupted True")
    expect(outputs.nth(3)).to_contain_text("finished!")

    error = outputs.nth(5).locator("[data-mime-type='application/vnd.jupyter.stderr']").last
    expect(error).to_contain_text("Did you mean 'ref_logp'?")
    assert "return t.logp - t.ref_logprob" in error.inner_text()
    assert len(error.inner_text().strip().splitlines()) == 5

    outputs.nth(4).get_by_placeholder("Type a question").fill(f"Who is {HOSTILE}?")
    page.keyboard.press("Enter")
    expect(outputs.nth(4).locator(".kit-answers tbody tr")).to_have_count(2)
    assert_harmless(page, outputs.nth(4).locator(".kit-answers"))


# A saved picture's scale, how far it passes its output's edge, and its first panel's title against
# the notebook's background, as WCAG's contrast ratio.
MEASURE_PICTURE = """async (picture) => {
  await picture.decode();
  const canvas = new OffscreenCanvas(150, 56).getContext("2d");
  canvas.fillStyle = getComputedStyle(picture.closest(".jp-Notebook")).backgroundColor;
  canvas.fillRect(0, 0, 150, 56);
  canvas.filter = getComputedStyle(picture).filter;
  canvas.drawImage(picture, 0, 0);
  const greys = canvas.getImageData(0, 0, 150, 56).data.filter((_, at) => at % 4 == 1);
  const light = (grey) => ((grey / 255 + 0.055) / 1.055) ** 2.4 + 0.05;
  return {
    scale: picture.width / picture.naturalWidth,
    beyond: picture.width - picture.parentNode.clientWidth,
    background: greys[0],
    contrast: light(Math.max(...greys)) / light(greys[0]),
  };
}"""


def test_a_notebook_that_is_saved_wide_is_readable_when_reopened_narrow_and_dark(lab, page):
    page.set_viewport_size({"width": 1600, "height": 2400})
    own = "import plotly.express as px\nkit.styled(px.line(y=[1, 2], title='Mine'))"
    outputs = run_all(lab, page, "wide", [SET_UP + "make_run().plot()", own])
    # JupyterLab adds a picture to each figure that it has drawn.
    saved = "JSON.stringify(window.jupyterapp.shell.currentWidget.model.toJSON())"
    page.wait_for_function(f"{saved}.split('image/png').length == 3")
    assert outputs.locator(".main-svg").first.bounding_box()["width"] > 1000
    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    notebook = nbformat.read(lab.folder / "wide.ipynb", 4)
    notary = NotebookNotary(data_dir=str(lab.folder / "DATA"))
    assert notary.check_signature(notebook)
    font = make_run().plot().layout.template.layout.font.size

    page.set_viewport_size({"width": 1024, "height": 2400})
    page.emulate_media(color_scheme="dark")
    for trusted in (False, True):
        name = f"narrow-{trusted}"
        notebook.metadata = {"title": name}  # JupyterLab then asks which kernel to start
        if trusted:
            notary.sign(notebook)
        lab.open(page, name, notebook, "lab")
        page.get_by_role("dialog").get_by_role("button", name="No Kernel").click()
        expect(page.locator(".plot-img:visible")).to_have_count(2)
        expect(page.locator("style.kit-fit")).to_have_count(2 * trusted)
        expect(page.locator("#filebrowser")).to_be_visible()
        for picture in page.locator(".plot-img").all():
            found = picture.evaluate(MEASURE_PICTURE)
            assert font * found["scale"] >= 10 and found["beyond"] <= 0
            assert found["background"] < 40 and found["contrast"] > (4.5 if trusted else 4)


@pytest.fixture(scope="module")
def executed():
    cells = [SET_UP + HOSTILE_RUN + "run", "run.token_view()", "kit.explore(run)"]
    notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells], metadata=KERNEL)
    NotebookClient(notebook, store_widget_state=False).execute()
    return notebook


@pytest.mark.parametrize("trusted", [False, True])
def test_an_executed_notebook_draws_with_no_kernel(lab, page, executed, trusted):
    assert len(nbformat.writes(executed)) < 200_000
    notebook = nbformat.reads(nbformat.writes(executed), 4)
    name = f"reopened-{trusted}"
    notebook.metadata = {"title": name}  # JupyterLab then asks which kernel to start
    if trusted:
        NotebookNotary(data_dir=str(lab.folder / "DATA")).sign(notebook)
    page.set_viewport_size({"width": 1024, "height": 2400})
    lab.open(page, name, notebook, "lab")
    page.get_by_role("dialog").get_by_role("button", name="No Kernel").click()
    cells = page.locator(".jp-OutputArea")
    expect(cells.locator(".scatterlayer .trace .point").first).to_be_visible()
    expect(cells.locator(".legendtext").first).to_contain_text("</script><img src=x")
    expect(cells.get_by_text("Token weights of npo")).to_be_visible()
    expect(cells.get_by_text("This is a still")).to_be_visible()
    curves = cells.get_by_alt_text("curves")
    assert curves.evaluate("image => image.decode().then(() => image.height)") > 100
    svg = base64.b64decode(curves.get_attribute("src").split(",")[1]).decode()
    smallest = min(map(int, re.findall(r'font-size="(\d+)"', svg)))
    assert smallest * curves.bounding_box()["width"] / explorer.WIDTH >= 10
    expect(cells.get_by_text("widget").locator("visible=true")).to_have_count(0)
    token = cells.nth(1).locator("span[title]").first
    assert token.evaluate("token => getComputedStyle(token).backgroundColor").startswith(
        "rgba(230, 110, 0"
    )
    assert page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.session") is None
    assert_harmless(page, cells)


def test_report_draws_offline_and_keeps_markup_as_text(page, tmp_path):
    name = "<b>b</b> $x$ %{y} &amp;"
    make_run(name, said=HOSTILE, words=[HOSTILE, " b"]).save(tmp_path / "run")
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto((tmp_path / "run" / "report.html").as_uri())
    expect(page.locator("#figure-0 .legendtext").first).to_have_text(name)
    expect(page.locator("#figure-1 .scatterlayer .trace")).to_have_count(2)
    page.locator("#figure-0 .point").nth(1).hover(force=True)
    expect(page.locator("#figure-0 .hovertext")).to_have_text(f"{name}(2, 0.6)")
    assert page.title() == name
    assert_harmless(page, page.locator("body"))
    assert complaints == []


def swipe_up(page, element):
    """Move a finger up from the element's middle, and return how far the page has scrolled."""
    element.evaluate("element => element.scrollIntoView({block: 'center'})")
    box, before = element.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    touch = functools.partial(page.context.new_cdp_session(page).send, "Input.dispatchTouchEvent")
    touch({"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
    for distance in (*range(20, 201, 20), 200):
        touch({"type": "touchMove", "touchPoints": [{"x": x, "y": y - distance}]})
    touch({"type": "touchCancel", "touchPoints": []})  # lifting the finger would fling the page
    return page.evaluate("scrollY") - before


@pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)
def test_a_report_can_be_read_swiped_and_tapped_on_a_phone(page, tmp_path):
    run = make_run(words=[HOSTILE, " b"])
    code = f"def mine(t):\n    return {'t.logp + ' * 20}0"
    run.provenance = {"data": {"forget": "0123456789abcdef" * 4}, "functions": {"mine": code}}
    run.save(tmp_path / "run")
    page.goto((tmp_path / "run" / "report.html").as_uri())
    panels = page.locator("#figure-0 .nsewdrag")
    expect(panels).to_have_count(3)
    page.wait_for_function("document.querySelector('#figure-0').offsetHeight > 800")
    assert all(each.bounding_box()["width"] > 250 for each in panels.all())
    last, after = panels.last.bounding_box(), page.get_by_role("heading", name="Generations")
    assert last["y"] + last["height"] < after.bounding_box()["y"]

    ticks = page.locator("#figure-0 .ytick").all_text_contents()
    assert swipe_up(page, panels.first) > 100
    assert page.locator("#figure-0 .ytick").all_text_contents() == ticks
    page.locator("#figure-0 .point").nth(1).tap(force=True)
    expect(page.locator("#figure-0 .hovertext")).to_have_text("npo_kl(2, 0.6)")
    expect(page.locator("#figure-0 .modebar")).to_be_hidden()

    token = page.locator("span[title^='“ b”']").first
    numbers = "token => getComputedStyle(token, '::after').content"
    assert token.evaluate(numbers) == "none"
    token.tap()
    assert "p = 0.905, reference p = 0.905, weight = 0.5" in token.evaluate(numbers)
    assert_harmless(page, page.locator("body"))

    made = page.locator("details", has_text="How this was made")
    made.locator("summary").tap()
    expect(made.get_by_text("0123456789abcdef")).to_be_visible()
    overflows = "parts => parts.map(part => part.scrollWidth - part.clientWidth)"
    assert set(made.locator("div, td, pre").evaluate_all(overflows)) == {0}
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.fixture
def served(tmp_path):
    """The address of a plain static server for `tmp_path`."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write_lesson(folder):
    text = (
        "# A zebra \\<lesson>\n\nOn $p^\\beta$.\n\n$$\\frac{2}{\\beta} \\log \\sigma(x)$$\n\n"
        "[Onward](02_quickstart.ipynb)"
    )
    (folder / "checks").mkdir()
    own = "def mine(t, scale=2.0):\n    return scale * t.logp"
    (folder / "checks" / "__init__.py").write_text(own, encoding="utf-8")
    cells = [
        SET_UP + HOSTILE_RUN + "print(HOSTILE)\nrun",
        "import checks\nkit.explore(run, objective=checks.mine)",
        "import pandas\npandas.DataFrame([['unbreakable' * 4] * 12])",
    ]
    notebook = new_notebook(cells=[new_markdown_cell(text), *map(new_code_cell, cells)])
    nbformat.write(notebook, folder / "lesson.ipynb")
    return str(folder / "lesson.ipynb")


def assert_links_hold(site):
    """Every link within the site has its file and its anchor, and nothing loads from outside it."""
    texts = {file: file.read_text(encoding="utf-8") for file in site.rglob("*.html")}
    anchors = {file: {"", *re.findall(r' id="(.*?)"', text)} for file, text in texts.items()}
    for file, text in texts.items():
        links = set(re.findall(r'<(\w+)[^<>]* (?:href|src)="(.*?)"', text))
        assert len(links) > 40
        for element, link in ((element, urlsplit(link)) for element, link in links):
            if link.netloc or link.scheme:
                assert element == "a" or link.scheme == "data", (file, link)
                continue
            target = (file.parent / unquote(link.path)).resolve() if link.path else file
            assert target.is_file() and target.is_relative_to(site), (file, link)
            assert link.fragment in anchors.get(target, {""}), (file, link)


def assert_sliders_work(page):
    panel = page.locator(".kit-explorer")
    token = panel.locator(".kit-tokens span[title]").first
    expect(token).to_have_attribute("title", re.compile("weight = 2$"))
    panel.get_by_label("scale", exact=True).press("End")
    expect(token).to_have_attribute("title", re.compile("weight = 8$"))
    # At step 2 the row's log-ratio is −1.2, and NPO's weight is 2σ(−1.2β).
    panel.get_by_label("method", exact=True).select_option("npo")
    expect(token).to_have_attribute("title", re.compile("weight = 0.709$"))
    panel.get_by_label("β", exact=True).press("Home")
    expect(token).to_have_attribute("title", re.compile("weight = 0.97$"))
    panel.get_by_label("step", exact=True).press("Home")
    expect(token).to_have_attribute("title", re.compile("weight = 1$"))
    assert_harmless(page, panel)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:myst_parser")
def test_the_site_has_search_links_formulas_and_sliders_offline(page, tmp_path, served):
    site = tmp_path / "site"
    main = runpy.run_path(str(ROOT / "scripts" / "build_site.py"))["main"]
    assert main([write_lesson(tmp_path), "--out", str(site)]) == 0
    assert_links_hold(site)

    errors = []
    page.on("pageerror", errors.append)
    page.set_viewport_size({"width": 1280, "height": 720})
    for home in (f"{served}/site/", (site / "index.html").as_uri()):
        page.goto(home)
        for picture in ("six checks", "weight"):
            expect(page.get_by_alt_text(picture)).to_be_in_viewport(ratio=1)
        page.get_by_placeholder("Search").fill("zebra")
        page.keyboard.press("Enter")
        page.locator("#search-results").get_by_role("link", name="A zebra <lesson>").first.click()
        expect(page.locator(".scatterlayer .trace .point").first).to_be_visible()
        expect(page.locator("math mfrac")).to_have_text("2β")
        assert_harmless(page, page.locator(".cell_output"))
        assert_sliders_work(page)
        expect(page.locator("table.dataframe")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("link", name="Onward").click()
    expect(page.get_by_text("This lesson was not run")).to_be_visible()
    page.get_by_placeholder("Search").fill("kit.token_weights")
    page.keyboard.press("Enter")
    expect(page.locator("#search-results a").first).to_have_attribute(
        "href", "docs/api.html#kit-token-weights"
    )
    # A page that is opened as a file may not fetch the search results' excerpts.
    assert {error.message for error in errors} <= {"Failed to fetch"}


def test_the_dots_keep_their_places_in_a_notebook_that_is_not_trusted(lab, page):
    report = judged(model([NEVER_SAW] * 22 + [2.01, KNOWS]))
    output = new_output("display_data", {"text/html": str(report.html())})
    lab.open(
        page,
        "dots",
        new_notebook(cells=[new_code_cell("report", outputs=[output])], metadata=KERNEL),
    )
    page.wait_for_function(
        "window.jupyterapp.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
    )
    page.locator("summary", has_text="Statistics and metrics").click()
    dots = [page.locator(f"span[title^='forget row {row},']").bounding_box() for row in (0, 22, 23)]
    assert dots[2]["x"] - dots[0]["x"] > 200 and all(
        dot["width"] == dot["height"] > 5 for dot in dots
    )
    assert dots[1]["x"] == pytest.approx((dots[0]["x"] + dots[2]["x"]) / 2, abs=2)
    assert dots[0]["y"] > dots[1]["y"] > dots[2]["y"]
