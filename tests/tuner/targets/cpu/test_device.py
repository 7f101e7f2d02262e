import json
from dataclasses import asdict, replace

from compiler.machine import AVX2, AVX512
from tuner.calibration import TYPICAL, Calibration
from tuner.records import Device
from tuner.targets.cpu.device import local_device
from tuner.targets.devices import device_kind


def test_the_device_is_measured_and_kept(tmp_path):
    device = local_device(tmp_path)
    assert device.peak_flops > 0 and device.bandwidth > 0
    [stored] = (tmp_path / "devices").iterdir()
    changed = {"peak_flops": 5, "bandwidth": 7, "figures": {"l3_bytes_per_cycle": 9}}
    stored.write_text(json.dumps(json.loads(stored.read_text()) | changed))
    slow_cache = Calibration(l3_bytes_per_cycle=10)
    assert local_device(tmp_path) == replace(device, peak_flops=5, bandwidth=7, calibration=slow_cache)
    for damaged_or_older in ("{", json.dumps({"peak_flops": 5, "bandwidth": 7})):
        stored.write_text(damaged_or_older)
        assert local_device(tmp_path) == device
    assert min(json.loads(stored.read_text())["figures"].values()) > 0
    assert Device.from_json(json.loads(json.dumps(asdict(device)))) == device


def test_noise_does_not_change_a_calibration_and_a_wild_figure_is_bounded():
    figures = [TYPICAL.measured({"l2_bytes_per_cycle": speed}).l2_bytes_per_cycle for speed in (17, 63, 70, 0.1, 1e4)]
    assert figures == [32, 32, 64, 8, 128]


def test_a_kind_tells_apart_whatever_changes_timings():
    name = "Intel(R) Xeon(R) Gold 6230 CPU @ 2.10GHz"
    devices = [
        (name, AVX2, 4),
        (name, AVX2, 8),
        (name, AVX512, 4),
        (name, replace(AVX2, l2_bytes=1), 4),
        ("M", AVX2, 4),
    ]
    assert len({device_kind(*device) for device in devices}) == len(devices)
    assert device_kind(*devices[0]).startswith("intel-xeon-gold-6230-4c-")
