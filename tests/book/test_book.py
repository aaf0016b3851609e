"""The committed book, built with warnings as errors and read in a browser with no network."""

import functools
import http.server
import re
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient

import ehrstudy
from ehrstudy.book_files import PUBLISHED_RESULTS, SOURCE
from ehrstudy.study.book import chapters

PHONE = {"width": 375, "height": 720}
NOTEBOOKS = chapters.names() + chapters.lessons()
PAGES = [f"notebooks/{name}.html" for name in NOTEBOOKS]
PAGES += sorted(
    path.relative_to(SOURCE).with_suffix(".html").as_posix() for path in SOURCE.glob("docs/**/*.md")
)

# Visible elements that pass the right edge of the screen, unless a box around them scrolls.
OVERFLOWING = """() => {
  const width = document.documentElement.clientWidth, article = document.querySelector("article");
  const scrolls = (node) => node !== article &&
    (["auto", "scroll"].includes(getComputedStyle(node).overflowX) || scrolls(node.parentElement));
  return [...article.querySelectorAll("*")]
    .filter((node) => node.getBoundingClientRect().right > width + 1)
    .filter((node) => !scrolls(node.parentElement) && !node.closest("mjx-assistive-mml"))
    .map((node) => node.outerHTML.slice(0, 120));
}"""

# Tables and equations that a reader would have to scroll, and equations too small to read.
CUT = """() => [...document.querySelectorAll("article :is(table, mjx-container[display] mjx-math)")]
  .filter((node) => node.getBoundingClientRect().right > document.documentElement.clientWidth + 1
    || node.scrollWidth > node.parentElement.clientWidth + 2
    || parseFloat(getComputedStyle(node).fontSize) < 8)
  .map((node) => node.parentElement.textContent.slice(0, 80))"""

# Visible text whose contrast with all that lies behind it is under WCAG's 4.5 to 1.
FAINT = """(theme) => {
  document.documentElement.dataset.theme = theme;
  const numbers = (colour) => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const over = ([r, g, b, a], back) => [r, g, b].map((c, i) => a * c + (1 - a) * back[i]);
  const behind = (node) =>
    node ? over(numbers(getComputedStyle(node).backgroundColor), behind(node.parentElement))
      : [255, 255, 255];
  const light = (colour) => 0.05 + colour.map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
  const faint = new Set();
  for (const node of document.querySelectorAll("body *")) {
    const hasText = [...node.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
    if (!hasText || !node.checkVisibility({opacityProperty: true, visibilityProperty: true})
      || node.closest("mjx-assistive-mml")) continue;
    const back = behind(node), front = over(numbers(getComputedStyle(node).color), back);
    const ratio = Math.max(light(front) / light(back), light(back) / light(front));
    if (ratio < 4.5) faint.add(`${node.tagName}.${node.className} ${ratio.toFixed(1)}`);
  }
  return [...faint];
}"""


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    out = tmp_path_factory.mktemp("book")
    command = [
        Path(sys.executable).with_name("jupyter-book"),
        "build",
        SOURCE,
        "--path-output",
        out,
    ]
    done = subprocess.run([*command, "-W", "--keep-going", "-q"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out / "_build" / "html"


@pytest.fixture(scope="module")
def site(html):
    handler = functools.partial(QuietHandler, directory=html)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def tab(browser, site):
    """A phone-sized tab. A script error, a missing file or an outside request fails the test."""
    page, faults = browser.new_page(viewport=PHONE), []
    page.route(
        lambda url: not url.startswith(site), lambda r: (faults.append(r.request.url), r.abort())
    )
    page.on("response", lambda response: response.status < 400 or faults.append(response.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    yield page
    page.close()
    assert not faults


@pytest.mark.parametrize("path", PAGES)
def test_a_page_is_legible_on_a_phone(tab, site, path):
    tab.goto(site + path)
    tab.wait_for_selector("html.fitted")
    if equations := tab.locator("article .math").count():
        assert tab.locator("article .math:has(mjx-container)").count() == equations
        assert not tab.locator("mjx-merror, mjx-mtext[style*='red']").all_inner_texts()
    images = "[...document.querySelectorAll('article img')]"
    assert tab.evaluate(f"{images}.every((i) => i.naturalWidth > 0 && !i.alt.includes('_images'))")
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert not tab.evaluate(OVERFLOWING)
    assert not tab.evaluate(CUT)
    assert not faint_text(tab)


def faint_text(tab):
    tab.add_style_tag(content="* { transition: none !important; }")
    return [
        f"{theme}: {each}" for theme in ("light", "dark") for each in tab.evaluate(FAINT, theme)
    ]


@pytest.mark.parametrize(
    "path",
    [
        "docs/reference/names/Cox.html#ehrstudy.Cox.fit",
        "search.html?q=epsilon",
    ],
)
def test_what_is_highlighted_is_legible_on_a_desktop(tab, site, path):
    tab.set_viewport_size({"width": 1400, "height": 900})
    tab.goto(site + path)
    tab.wait_for_selector("main :is(span.highlighted, :target):visible", timeout=10_000)
    assert not faint_text(tab)


def test_a_reference_that_was_followed_is_legible(tab, site):
    tab.goto(site + "notebooks/index.html")
    tab.locator("article a[href*='bibliography.html#']").first.click()
    tab.wait_for_selector(":target")
    assert not faint_text(tab)


def test_the_check_of_contrast_sees_faint_text(tab, site):
    tab.goto(site + "notebooks/index.html")
    tab.add_style_tag(content=".study-caption { color: #888 !important; }")
    assert [each for each in faint_text(tab) if each.startswith("light: P.study-caption")]


def test_the_root_leads_to_the_front_page_and_search_finds_a_chapter(tab, site):
    tab.goto(site + "index.html")
    tab.wait_for_url("**/notebooks/index.html")
    tab.goto(site + "search.html?q=Framingham")
    tab.locator("#search-results a[href*='notebooks/survival.html']").first.click()
    tab.wait_for_url("**/notebooks/survival.html*")
    assert tab.locator("article .math").count()


@pytest.mark.parametrize(
    ("query", "page"),
    [("CSV", "docs/tables"), ("hazard ratio", "docs/publishing"), ("budget", "docs/privacy")],
)
def test_a_search_finds_the_task_page_first(tab, site, query, page):
    tab.goto(f"{site}search.html?q={query}")
    assert tab.locator("#search-results li a").first.get_attribute("href").startswith(page)


def test_a_figure_can_be_enlarged_on_a_phone(tab, site):
    tab.goto(site + "notebooks/lessons/private_step.html")
    figure, enlarged = (
        tab.locator("article .cell_output img").first,
        tab.locator("dialog[open] img"),
    )
    for opener in (figure, tab.get_by_role("button", name="Enlarge").first):
        opener.click()
        assert enlarged.get_attribute("alt") == figure.get_attribute("alt")
        assert enlarged.bounding_box()["width"] > 2 * PHONE["width"]
        assert enlarged.bounding_box()["x"] >= 0
        enlarged.evaluate("(image) => image.parentElement.scrollBy(10000, 0)")
        assert enlarged.evaluate("(image) => image.getBoundingClientRect().right") <= PHONE["width"]
        tab.get_by_role("button", name="Close", exact=True).click()
        enlarged.wait_for(state="detached", timeout=5_000)


def test_a_term_leads_to_its_definition(tab, site):
    tab.goto(site + "notebooks/lessons/private_step.html")
    tab.locator("article").get_by_role("link", name="accountant", exact=True).click()
    assert tab.locator("dt:target").inner_text().startswith("accountant")


def test_the_menu_opens_on_a_phone(tab, site):
    tab.goto(site + "notebooks/index.html")
    tab.locator("button.primary-toggle:visible").click()
    tab.locator("nav.bd-links a[href='preprocessing.html']").click(timeout=10_000)
    tab.wait_for_url("**/preprocessing.html")


def test_the_contents_close_when_a_section_is_chosen(tab, site):
    tab.goto(site + "notebooks/survival.html")
    tab.locator("button.secondary-toggle:visible").click()
    tab.locator("dialog[open] a[href='#the-answer']").click()
    tab.locator("dialog[open]").wait_for(state="detached", timeout=5_000)
    tab.wait_for_function("document.getElementById('the-answer').getBoundingClientRect().y < 720")


def test_each_row_of_the_scorecard_leads_to_its_number(tab, site):
    tab.goto(site + "notebooks/scorecard.html")
    rows = tab.locator(".study-table tbody tr")
    links = rows.locator("a").evaluate_all("all => all.map((a) => [a.href, a.textContent])")
    assert len(links) == rows.count() > 10
    evidence = {}
    for address in dict(links):
        tab.goto(address)
        evidence[address] = " ".join(tab.locator(":target .cell_output").all_inner_texts())
    assert not [(address, text) for address, text in links if not gives(evidence[address], text)]


def gives(evidence, figure):
    """Whether a text has the figure's first number, to two decimals or more, or else whole."""

    def numbers(text):
        return [Decimal(each.replace(",", "")) for each in re.findall(r"-?\d[\d,]*\.?\d*", text)]

    if not numbers(figure):
        return "not testable" in evidence
    wanted = numbers(figure)[0]
    for found in numbers(evidence):
        places = min(-found.as_tuple().exponent, -wanted.as_tuple().exponent)
        if (places >= 2 or wanted > 100) and abs(found - wanted) <= 0.55 * 10**-places:
            return True
    return False


def test_a_chapter_downloads_and_runs(tab, site, tmp_path):
    tab.goto(site + "notebooks/scorecard.html")
    for text, name in {"Download as a notebook": "a.ipynb", "results.csv": "a.csv"}.items():
        with tab.expect_download() as download:
            tab.get_by_role("link", name=text).click()
        download.value.save_as(tmp_path / name)
    assert (tmp_path / "a.csv").read_bytes() == PUBLISHED_RESULTS.read_bytes()
    executed = NotebookClient(nbformat.read(tmp_path / "a.ipynb", 4)).execute(cwd=tmp_path)
    assert "supported" in executed.cells[-1].outputs[0].data["text/markdown"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_download_has_the_chapters_code_and_nothing_of_a_run(html, name):
    def code(notebook):
        return [(cell.source, cell.outputs) for cell in notebook.cells if cell.cell_type == "code"]

    notebook = nbformat.read(html / "notebooks" / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    assert code(notebook) == code(chapters.source(name))
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert not re.search(r"\{cite|\{term|\.(md|ipynb)[)#]", prose)


def test_every_link_inside_the_book_leads_somewhere(html):
    soups = {
        html / path: BeautifulSoup((html / path).read_bytes(), "html.parser") for path in PAGES
    }
    anchors = {path: {tag["id"] for tag in soup.select("[id]")} for path, soup in soups.items()}
    broken = []
    for path, soup in soups.items():
        for link in (urlsplit(tag["href"]) for tag in soup.select("a[href]")):
            if link.scheme:
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            fragment = unquote(link.fragment)
            if not target.is_file() or (fragment and fragment not in anchors.get(target, ())):
                broken.append(f"{path.name}: {link.geturl()}")
    assert not broken


@pytest.mark.parametrize("name", ehrstudy.__all__)
def test_a_public_name_has_a_page_with_an_example_and_every_argument(html, name):
    def read(path):
        return BeautifulSoup((html / f"docs/reference/{path}.html").read_bytes(), "html.parser")

    page, index = read(f"names/{name}"), read("index")
    assert page.find(id=f"ehrstudy.{name}") and page.select("#example pre")
    assert index.select(f"article table a[href='names/{name}.html']")
    assert "Alias for field" not in page.text
    assert ",)" not in page.text  # Sphinx takes the first of two attributes on a line for a type
    if hasattr(getattr(ehrstudy, name), "save"):
        assert page.find(id=f"ehrstudy.{name}.save")
    recurring = {code.text for code in index.select("#arguments-that-recur td:first-child code")}
    recurring |= {code.text for code in page.select("#details > p code")}
    unexplained = [
        f"{signature['id']}({argument.text})"
        for signature in page.select("dt.sig[id^='ehrstudy.']")
        if signature["id"].split(".")[1] == name or signature["id"].endswith(("Recipe", "Config"))
        for argument in signature.select(".sig-param .n")
        if argument.text not in recurring
        and not re.search(rf"\b{argument.text}\b", signature.find_next("dd").text)
    ]
    assert not unexplained


def reference_page(html, name):
    return BeautifulSoup((html / f"docs/reference/names/{name}.html").read_bytes(), "html.parser")


@pytest.mark.parametrize(
    ("name", "described"),
    [
        ("evaluate", "resamples – (default 1000)"),
        ("DeepSurvival", "latents (int) – (default 50)"),
        ("Task", "which – (default 'first')"),
        ("read", "period_basis – (default 'years')"),
        ("Cohort", "id – (default None)"),
    ],
)
def test_an_argument_is_described_with_its_default(html, name, described):
    assert described in reference_page(html, name).text


@pytest.mark.parametrize("name", ["Classifier", "DeepSurvival"])
def test_a_private_estimator_has_a_private_example_that_runs(html, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(reference_page(html, name).select_one("#details dd pre").text, namespace)
    assert namespace["model"].statement.guarantees


def test_every_reference_has_a_link(html):
    page = BeautifulSoup((html / "docs/reference/bibliography.html").read_bytes(), "html.parser")
    cited = page.select(".citation")
    assert cited and all(entry.select("a[href^='https://']") for entry in cited)


def test_no_page_holds_a_path_of_this_machine(html):
    paths = (f"{SOURCE}/", f"{sys.prefix}/lib")
    assert not [page for page in PAGES if any(map((html / page).read_text().count, paths))]
