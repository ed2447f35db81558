import pytest

from tests.kernels.reference import Subject


@pytest.fixture(scope="module", params=["native", "numpy", "torch"])
def backend(request):
    """Runs a module's tests on every back end. Together, those modules are the conformance suite."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Subject, "backend", request.param)
        if request.param == "torch":
            pytest.importorskip("torch")
            patch.setattr("metricsunits.kernels.torch.meter.PIECE", 1 << 16)  # So that tensors are cut.
        yield request.param


@pytest.fixture
def on_host(backend):
    if backend == "torch":
        pytest.skip("this is about the host's memory")
