import pytest

import workbench as wb


@pytest.fixture(params=["AutoJax", "AutoTorch"])
def peer(request):
    return getattr(wb, request.param)()
