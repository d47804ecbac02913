"""Views in a saved page, after their kernel has gone, and in a notebook that is opened again."""

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.browser

SPARSE = "import numpy as np, workbench as wb\nwb.viz.jacobian(np.diff, np.ones(999), sparse=True)"


def test_a_saved_page(saved, expect):
    view = saved(wb.viz.jacobian(np.diff, np.ones(999), sparse=True))
    expect(view.locator(".wb-absence")).to_contain_text("This is a saved page")
    expect(view.get_by_label("Later rows")).to_be_disabled()


def test_a_view_says_what_became_of_its_kernel(lab, expect):
    lab.open_cells(SPARSE)
    note, later = lab.page.locator(".wb-absence"), lab.page.get_by_label("Later rows")
    crash = "jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute"
    ends = {
        "was restarted": lab.restart_kernel,
        "died": lambda: lab.page.evaluate(f"void {crash}({{code: 'import os; os._exit(1)'}})"),
        "was shut down": lab.shut_down_kernel,
    }
    for words, end in ends.items():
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
