"""The choice among imagined devices."""

from types import SimpleNamespace

import pyopencl as cl
import pytest

from tilewright.gpu import opencl_devices
from tilewright.gpu.driver import DeviceError

LOG = "clBuildProgram failed\n\nBuild on <Device>:\n\nerror: unknown target CPU 'generic'\nDevice failed to build\n"


class Failure(cl.Error):
    code = cl.status_code.BUILD_PROGRAM_FAILURE


class OutOfMemory(cl.Error):
    code = cl.status_code.OUT_OF_HOST_MEMORY


def device(name, kind=cl.device_type.CPU, fault=None):
    return SimpleNamespace(name=name, type=kind, fault=fault, platform=SimpleNamespace(name=f"Maker of {name[::-1]}"))


OLD, NEW, GPU = device("old", fault=Failure(LOG)), device("new 1"), device("card", cl.device_type.GPU)


@pytest.fixture
def choose(monkeypatch):
    def build(context, source):
        if context.fault:
            raise context.fault

    def choose(devices, setting=""):
        monkeypatch.setenv(opencl_devices.SETTING, setting)
        monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: devices)])
        return opencl_devices.chosen_context()

    monkeypatch.setattr(cl, "Context", lambda devices: devices[0])
    monkeypatch.setattr(opencl_devices, "build", build)
    return choose


@pytest.mark.parametrize(
    ("devices", "setting", "expected"),
    [
        ([OLD, NEW], "", NEW),
        ([NEW, GPU], "", GPU),
        ([device("broken card", cl.device_type.GPU, Failure("")), NEW], "", NEW),
        ([GPU, NEW], "NEW", NEW),
        ([GPU, NEW], "maker of 1 wen", NEW),
        ([NEW, GPU], "0", NEW),
        ([NEW, GPU], "1", GPU),
    ],
)
def test_it_takes_the_first_allowed_device_that_builds_and_prefers_gpus(devices, setting, expected, choose):
    assert choose(devices, setting) is expected


@pytest.mark.parametrize(
    ("devices", "setting", "message"),
    [
        ([], "", "no OpenCL platform has a device, so install"),
        ([OLD], "", r"no OpenCL device can build .* device 0 \(old on .*\) says unknown target CPU 'generic'$"),
        ([OLD, NEW], "old", "no OpenCL device that TILEWRIGHT_OPENCL_DEVICE allows can build"),
        ([OLD, NEW], "2", r"is '2', but OpenCL has only device 0 \(old on .*\), device 1 \(new 1 on .*\)$"),
    ],
)
def test_a_refusal_is_one_line_with_the_cause(devices, setting, message, choose):
    with pytest.raises(DeviceError, match=message) as refusal:
        choose(devices, setting)
    assert "\n" not in str(refusal.value)


def test_a_passing_fault_does_not_move_a_process_to_another_device(choose):
    with pytest.raises(OutOfMemory):
        choose([device("busy card", cl.device_type.GPU, OutOfMemory()), NEW])
