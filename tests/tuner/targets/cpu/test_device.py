import json
from dataclasses import replace

from compiler.machine import AVX2, AVX512
from tuner.targets.cpu.device import device_kind, local_device


def test_the_roofline_is_measured_and_kept(tmp_path):
    device = local_device(tmp_path)
    assert device.peak_flops > 0 and device.bandwidth > 0
    [stored] = (tmp_path / "devices").iterdir()
    stored.write_text(json.dumps({"peak_flops": 5, "bandwidth": 7}))
    assert local_device(tmp_path) == replace(device, peak_flops=5, bandwidth=7)
    stored.write_text("{")
    assert local_device(tmp_path) == device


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
