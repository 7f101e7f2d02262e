"""The error that every part of the loader raises."""


class BundleError(ValueError):
    """A bundle is damaged, or cannot be used here."""


def damaged(how: str) -> BundleError:
    return BundleError(f"the bundle is damaged: {how}")
