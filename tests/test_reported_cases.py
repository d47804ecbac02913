"""Small functions of the kinds that trip AD libraries, with values computed in high precision.

`expect` is "right"; "strong_zero" where NaN may stand in unless that setting is on; "drop_in" where
plain NumPy may raise and name the drop-in; or "right_or_refused". A case that `needs_values` may be
refused under vmap.
"""

import json
import pathlib

import numpy as np
import pytest

import workbench as wb
import workbench.numpy as drop_in

CASES = json.loads(pathlib.Path(__file__).with_name("reported_cases.json").read_text())
MODES = {
    "value": ("value", lambda f: lambda x: wb.value_and_grad(f)(x)[0]),
    "reverse": ("grad", wb.grad),
    "forward": ("grad", wb.jacfwd),
    "vmap": ("grad", lambda f: lambda x: wb.vmap(wb.grad(f))(np.stack([x, x]))[1]),
    "jit": ("grad", lambda f: wb.jit(wb.grad(f))),
    "forward over reverse": ("hessian", lambda f: wb.jacfwd(wb.grad(f))),
    "reverse over reverse": ("hessian", lambda f: wb.jacrev(wb.grad(f))),
    "reverse over forward": ("hessian", lambda f: wb.jacrev(wb.jacfwd(f))),
    "forward over forward": ("hessian", lambda f: wb.jacfwd(wb.jacfwd(f))),
}


def check(case, namespace, mode, strong_zero):
    field, transform = MODES[mode]
    exec(case["code"], scope := {"np": namespace, "grad": wb.grad})
    try:
        with wb.config(strong_zero=strong_zero), np.errstate(all="ignore"):
            got = np.ravel(transform(scope["f"])(np.array(case["x"], float)[()]))
    except Exception as error:
        if case["expect"] == "drop_in" and namespace is np:
            assert "workbench.numpy" in " ".join([str(error), *getattr(error, "__notes__", ())])
            return
        hidden = case["needs_values"] and mode == "vmap"
        if isinstance(error, wb.WorkbenchError) and (
            hidden or case["expect"] == "right_or_refused"
        ):
            return
        raise
    want = np.ravel(case[field])
    if case["expect"] == "strong_zero" and not strong_zero:
        got = np.where(np.isnan(got), want, got)
    np.testing.assert_allclose(got, want, case["rtol"], case["atol"], err_msg=mode, strict=True)


@pytest.mark.parametrize("namespace", [np, drop_in], ids=["numpy", "drop-in"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, namespace):
    for mode, (field, _) in MODES.items():
        if case[field] is not None:
            check(case, namespace, mode, strong_zero=False)
        if case["expect"] == "strong_zero" and field == "grad":
            check(case, namespace, mode, strong_zero=True)
