import re
import subprocess
import sys

import nbformat
import pytest
from browser import open_page, requires_browser
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from playwright.sync_api import expect

from gramstyle.course.runner import reproduce
from gramstyle.files import ROOT

pytestmark = requires_browser

PARAMETERS = 'profile = "auto"\ndevice = "auto"\nseed = 0\nfigures = ""'
PROSE = r"""# 03 · Example

With $G_s = \tfrac{1}{n} F F^\top$ the update is

$$A \leftarrow A - \eta \left( 2(A - I) + \frac{4\lambda}{n} (A G_0 A^\top - G_s) A \right)
\tag{6}$$
"""
CODE = """\
import pandas as pd
from gramstyle import plots
from gramstyle.course import claims
from gramstyle.course.notebook import Notebook

nb = Notebook("03", profile, device, seed, figures)
table = pd.DataFrame({f"measurement_{index}": [0.5, None] for index in range(8)}, ["adain", "wct"])
figure = plots.plot_curves("Title", {"loss": pd.Series([3, 2, 1])})
nb.show(figure, "kim/fig05-losses", caption="Costs $1 or $2 <b>", alt='A "falling": line')
nb.table(table, "kim/table1-scores", caption="Scores")
nb.claim("Kim 4.2", "Correlation vanishes", "|r| is 0.5", claims.at_most(0.5, 0.1, partly=0.2))
print("after the claim")"""
SOLUTION = "def f():\n    ### BEGIN SOLUTION\n    return 424242\n    ### END SOLUTION"
FIND_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll(
    ".bd-article :is(pre, td, th, img, .equation svg)"
)].filter(element => element.checkVisibility() && (
    element.getBoundingClientRect().right
        > element.closest(".bd-article").getBoundingClientRect().right + 1
    || element.tagName == "PRE" && element.scrollWidth > element.clientWidth + 1
)).map(element => element.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The directory of a site that is built from one small notebook with the real settings."""
    root = tmp_path_factory.mktemp("site")
    for name in "README", "CHANGELOG", "data/CREDITS", "docs/using":
        (root / name).parent.mkdir(exist_ok=True)
        (root / f"{name}.md").write_text(f"# {name}\n")
    is_solution = {"nbgrader": {"solution": True}}
    cells = [
        new_markdown_cell(PROSE),
        new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        new_code_cell(CODE),
        new_code_cell(SOLUTION, metadata=is_solution),
        new_markdown_cell("The key to the question.", metadata=is_solution),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    (root / "notebooks").mkdir()
    notebook = new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(notebook, root / "notebooks/03-example.ipynb")
    reproduce("smoke", out=root / "figures", update_notebooks=True, notebooks=root / "notebooks")
    command = [sys.executable, "-m", "sphinx", "-W", "-q", "-c", ROOT / "docs", root, root / "site"]
    subprocess.run(command, check=True)
    return root / "site"


@pytest.mark.parametrize("width", [390, 1280])
def test_pages_need_no_network_and_clip_nothing(site, width):
    with open_page(width, 800, offline=True) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for name in "figures/claims", "figures/gallery", "notebooks/03-example":
            page.goto((site / f"{name}.html").as_uri())
            assert page.evaluate(FIND_CLIPPED_ELEMENTS) == []
        assert page.locator(".equation svg").count() == 2
        assert "\\frac" not in page.inner_text(".bd-article")
        assert all(url.startswith(("file:", "data:")) for url in requests)


def test_solutions_are_folded_and_figures_can_be_found_and_enlarged(site):
    with open_page(1280, 800, color_scheme="dark") as page:
        for name, link, anchor in (
            ("claims", "Kim 4.2", "claim-3-1"),
            ("gallery", "Table 3.1 (Kim Table 1)", "table-kim-table1-scores"),
            ("gallery", "Figure 3.1 (Kim Fig. 5)", "figure-kim-fig05-losses"),
        ):
            page.goto((site / f"figures/{name}.html").as_uri())
            page.get_by_role("link", name=link).click()
            expect(page.locator(f"#{anchor}")).to_be_in_viewport()
        expect(page.locator("figcaption")).to_contain_text("Costs $1 or $2 <b>")
        expect(page.locator(".cell_output", has_text="after the claim")).to_be_visible()

        for subject, text in ("solution", "424242"), ("answer", "The key to the question."):
            expect(page.get_by_text(text)).to_be_hidden()
            page.get_by_text(f"Show the {subject}").click()
            expect(page.get_by_text(text)).to_be_visible()

        image = page.get_by_alt_text('A "falling": line')
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        expect(image).to_have_css("filter", "none")
        image.click()
        page.wait_for_url("**/fig05-losses.png")

        for query in "Fig. 5", "Kim+Figure+5", "Figure+3.1":
            page.goto(f"{(site / 'search.html').as_uri()}?q={query}")
            first_result = page.locator("ul.search a").first
            expect(first_result).to_have_attribute("href", re.compile("03-example.html#"))
