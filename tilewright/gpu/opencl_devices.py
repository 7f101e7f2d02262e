"""Which OpenCL device a process uses. The tuner's children and a user's program choose by this one rule."""

import os
import re
import warnings

import pyopencl as cl

from tilewright.gpu.driver import DeviceError

SETTING = "TILEWRIGHT_OPENCL_DEVICE"
_TRIAL = "kernel void trial(global int *out) { *out = 1; }"
_HOW_TO_INSTALL = "install your GPU's OpenCL driver, Debian's pocl-opencl-icd or conda-forge's pocl-cpu"


def chosen_context() -> cl.Context:
    """Choose the first device that the setting allows and that can build a kernel, trying GPUs first."""
    wanted, faults = os.environ.get(SETTING, "").strip(), []
    for label, device in sorted(_allowed(wanted).items(), key=lambda entry: not entry[1].type & cl.device_type.GPU):
        context = cl.Context([device])
        try:
            build(context, _TRIAL)
        except cl.Error as error:
            # Any other fault may pass, and then two processes of one job would have chosen differently.
            if error.code not in (cl.status_code.BUILD_PROGRAM_FAILURE, cl.status_code.COMPILER_NOT_AVAILABLE):
                raise
            complaint = re.search("error: (?:.*: )?(.{1,100})", str(error))  # the first, without its place
            faults.append(f"{label} says {complaint[1]}" if complaint else f"{label} has no working compiler")
        else:
            return context
    if wanted:
        raise DeviceError(f"no OpenCL device that {SETTING} allows can build a kernel: {'; '.join(faults)}")
    raise DeviceError(f"no OpenCL device can build a kernel, so {_HOW_TO_INSTALL}: {'; '.join(faults)}")


def build(context: cl.Context, source: str) -> cl.Program:
    is_exact = context.devices[0].single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(is_exact)]
    program = cl.Program(context, source)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(options)
    return program


def _allowed(wanted: str) -> dict[str, cl.Device]:
    """The matching devices, by label. `wanted` is a device's number, or a part of its own or its platform's name."""
    devices = _installed()
    if not devices:
        raise DeviceError(f"no OpenCL platform has a device, so {_HOW_TO_INSTALL}")
    names = [f"{device.name.strip()} on {device.platform.name.strip()}" for device in devices]
    labels = [f"device {number} ({name})" for number, name in enumerate(names)]
    if wanted.isdecimal():
        numbers = [number for number in range(len(devices)) if number == int(wanted)]
    else:
        numbers = [number for number, name in enumerate(names) if wanted.lower() in name.lower()]
    if not numbers:
        raise DeviceError(f"{SETTING} is {wanted!r}, but OpenCL has only {', '.join(labels)}")
    return {labels[number]: devices[number] for number in numbers}


def _installed() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # the loader's way of saying that there are none
        return []
    return [device for platform in platforms for device in platform.get_devices()]
