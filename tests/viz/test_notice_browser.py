"""The note on compiling, in JupyterLab."""

import pytest

pytestmark = pytest.mark.browser

CELL = """import os, time
from workbench.compiler.notice import notice
del os.environ["WORKBENCH_QUIET"]
print("before")
while not os.path.exists("seen"):
    notice.count(0.5)
    time.sleep(0.1)
while not os.path.exists("gone"):
    time.sleep(0.1)
print("after")"""


def test_it_is_plain_text_that_goes_while_the_cell_runs_on(lab, expect):
    lab.open_cells(CELL)
    lab.start("notebook:run-all-cells")
    area = lab.page.locator(".jp-OutputArea").first
    expect(area).to_contain_text("compiling kernels")
    expect(area.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
    (lab.folder / "seen").touch()
    expect(area).to_have_text("before")
    (lab.folder / "gone").touch()
    expect(area).to_have_text("before after")
    outputs = area.locator("> :not(.jp-OutputArea-promptOverlay)")
    heights = outputs.evaluate_all("all => all.map((each) => each.offsetHeight)")
    assert [height > 0 for height in heights] == [True, False, True]
