"""One call on a GPU, with junk in and all round each memory, so that a stray write or a missing one shows."""

from collections.abc import Sequence

import numpy as np

from tilewright.gpu.launcher import Launcher
from tilewright.tensors import Array
from tuner.measure import limits

COMPILING_SECONDS = 60  # an OpenCL platform may finish its work at the first launch
_MARGIN = 4096


def guarded_launch(
    launcher: Launcher, inputs: Sequence[Array], junk: int, limit: float, weights: Array | None = None
) -> tuple[float, list[Array] | str]:
    """Gives its seconds, and the results or else a stray write. Inputs have other junk round them than outputs."""
    driver, count, specs = launcher.driver, len(launcher.inputs), launcher.inputs + launcher.outputs
    held = launcher.buffers("weights", weights)
    images = {
        position: np.full(size + 2 * _MARGIN, junk if position >= count else junk ^ 0x84, np.uint8)
        for position, size in enumerate(launcher.sizes)
        if position not in held
    }

    def tensor(position: int) -> Array:
        return images[position][_MARGIN:-_MARGIN].view(specs[position].dtype).reshape(specs[position].physical_shape)

    for position, array in enumerate(inputs):
        specs[position].to_physical(array, into=tensor(position))
    wholes = {position: driver.allocate(image.size) for position, image in images.items()}
    for position, image in images.items():
        driver.upload(wholes[position], 0, image)
    memories = [held.get(n) or driver.view(wholes[n], _MARGIN, size) for n, size in enumerate(launcher.sizes)]
    with limits.time_limit(limit):
        driver.seconds(lambda: launcher.start("prepare", memories))
        seconds = driver.seconds(lambda: launcher.start("run", memories))
    names = {"packed": "the packed constants", "workspace": "the workspace", "weights": "the weights"}
    described = [*(spec.name for spec in specs), *(names[buffer.holds] for buffer in launcher.manifest.buffers)]
    for position, image in images.items():
        driver.download(wholes[position], 0, after := np.empty_like(image))
        if position >= count:
            image[_MARGIN:-_MARGIN] = after[_MARGIN:-_MARGIN]
        if not np.array_equal(image, after):
            return seconds, f"it wrote {'outside' if position >= count else 'to'} {described[position]}"
    return seconds, [specs[position].to_logical(tensor(position)) for position in range(count, len(specs))]
