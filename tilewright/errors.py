"""What the loader raises, and warns of."""


class BundleError(ValueError):
    """A bundle is damaged, or cannot be used here."""


class LostGradientWarning(UserWarning):
    """A kernel was given a tensor that requires grad, but only `tilewright.jit` takes part in autograd."""


def damaged(how: str) -> BundleError:
    return BundleError(f"the bundle is damaged: {how}")
