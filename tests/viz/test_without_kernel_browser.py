"""Views in a saved page, after their kernel has gone, and in a notebook that is opened again."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.viz.awkward import NAME, VIEWS

pytestmark = pytest.mark.browser

SPARSE = "import numpy as np, workbench as wb\nwb.viz.jacobian(np.diff, np.ones(999), sparse=True)"


@pytest.mark.parametrize("make", VIEWS)
def test_a_saved_page_shows_a_name_as_text(saved, expect, make):
    view = saved(make(NAME))
    expect(view).to_contain_text("</script>")
    expect(view).not_to_contain_text("Waiting")
    assert view.evaluate("window.hacked") is None


def test_a_saved_sparse_view_moves_through_its_rows(saved, expect):
    view = saved(wb.viz.jacobian(np.diff, np.ones(101), sparse=True))
    expect(view.locator(".wb-absence")).to_have_count(0)
    for key, rows in [("Down", "40 to 79"), ("Down", "60 to 99"), ("Up", "0 to 39")]:
        view.press(f"Arrow{key}")
        expect(view).to_contain_text(f"Rows {rows}")

    view = saved(wb.viz.jacobian(np.diff, np.ones(20_001), sparse=True))
    expect(view.locator(".wb-absence")).to_contain_text("Those between them need Python.")
    view.locator(".wb-overview").click()
    expect(view).to_contain_text(re.compile(r"Rows (9,8|9,9|10,0|10,1)\d\d to"))
    for _ in range(40):
        view.press("ArrowDown")
    expect(view).to_contain_text("Rows 19,960 to 19,999")


def test_a_view_says_what_became_of_its_kernel(lab, expect):
    lab.open_cells(SPARSE)
    note, later = lab.page.locator(".wb-absence"), lab.page.get_by_label("Later rows")
    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    crash = f"void {kernel}.requestExecute({{code: 'import os; os._exit(1)'}})"

    def restart_from_another_tab():
        path = f"api/kernels/{lab.page.evaluate(f'{kernel}.id')}/restart"
        assert lab.page.request.post(f"{lab.url}{path}?token={lab.token}").ok

    ends = [
        ("was restarted", restart_from_another_tab),
        ("died", lambda: lab.page.evaluate(crash)),
        ("was shut down", lab.shut_down_kernel),
    ]
    for words, end in ends:
        lab.wait_for_kernel()
        lab.start("notebook:run-all-cells")
        expect(later).to_be_enabled()
        expect(note).to_have_count(0)
        lab.wait_for_kernel()
        end()
        expect(note).to_contain_text(f"The kernel {words}.")
        expect(later).to_be_disabled()
        if words == "died":
            lab.page.get_by_role("button", name="Ok").click()


def test_a_reopened_notebook_shows_pictures(lab, expect):
    page = lab.page
    dashboard = "dashboard = wb.viz.Dashboard()\ndashboard.log(1, {'loss': 2.0})\ndashboard"
    lab.open_cells(SPARSE, dashboard)
    views, pictures = page.locator(".wb-view"), page.locator(".wb-stored img")
    lab.start("notebook:run-all-cells")
    expect(views).to_have_count(2)
    lab.wait_for_kernel()
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    path = page.evaluate("jupyterapp.shell.currentWidget.context.path")

    def reopen():
        page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        lab.start("docmanager:open", path=path)

    reopen()
    expect(views).to_have_count(2)
    expect(pictures).to_have_count(0)

    lab.shut_down_kernel()
    reopen()
    expect(page.get_by_text("A picture stored with the notebook")).to_have_count(2)
    assert all(picture.evaluate("image => image.naturalWidth") for picture in pictures.all())
    expect(page.get_by_text("Error displaying widget")).to_have_count(0)
    # ipywidgets logs each missing widget, and its try to count a dashboard's displays.
    logged = re.compile("widget model not found|Could not send widget sync message")
    lab.errors[:] = [error for error in lab.errors if not logged.search(error)]

    lab.wait_for_kernel()
    lab.start("notebook:run-all-cells")
    expect(views).to_have_count(2)
    expect(pictures).to_have_count(0)
