"""Each way in which a GPU can be unusable gives its own remedy. CuPy is played by a stand-in."""

import sys
from types import SimpleNamespace

import pytest

import einweave as ew
from einweave.gpu import runtime


def stand_in(driver=13000, devices=1, capability="90"):
    def count():
        if not devices:
            raise RuntimeError("cudaErrorNoDevice")
        return devices

    api = SimpleNamespace(
        driverGetVersion=lambda: driver,
        getDeviceCount=count,
        getDeviceProperties=lambda _: {"name": b"Old GPU"},
    )
    return SimpleNamespace(
        ndarray=SimpleNamespace,
        cuda=SimpleNamespace(
            runtime=api,
            driver=SimpleNamespace(get_build_version=lambda: 13010),
            Device=lambda _: SimpleNamespace(compute_capability=capability, attributes={}),
        ),
    )


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r'needs CuPy.*pip install "\.\[cuda13\]"'),
        (stand_in(driver=0), "no NVIDIA driver was found; install one"),
        (stand_in(driver=12040), r"built for CUDA 13 but the driver supports 12\.4.*\[cuda12\]"),
        (stand_in(driver=11080), r"supports 11\.8; update the driver$"),
        (stand_in(devices=0), "CUDA_VISIBLE_DEVICES"),
        (stand_in(capability="61"), r"Old GPU has compute capability 6\.1 and einweave needs 7\.5"),
    ],
)
def test_an_unusable_gpu_is_explained_and_the_cpu_still_works(cupy, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(runtime, "cupy", runtime.cupy.__wrapped__)
    monkeypatch.setattr(runtime, "_found", {})
    with pytest.raises(ew.DeviceError, match=message):
        ew.einsum("i->", [1, 2], device="gpu")
    assert ew.einsum("i->", [1, 2]) == 3
