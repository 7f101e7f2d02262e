"""Running a verb: reading its settings, and printing an expected failure as one readable message."""

import sys
from argparse import Namespace
from collections.abc import Callable

from pydantic import ValidationError

from service.errors import Refusal, explain
from service.settings import Settings

Verb = Callable[[Namespace, Settings], int | None]

# These go by name, because importing them would make every verb start as slowly as the slowest.
_EXPECTED = {"Refusal", "ServiceError", "StorageError", "BundleError", "BuildError", "ClusterError", "UncheckableError"}
_EXPECTED |= {"DefinitionError", "ModelError", "NeedsFixedSize", "ScheduleError", "MissingDevice", "OSError"}


def run(verb: Verb, arguments: Namespace) -> int:
    try:
        return verb(arguments, _settings(arguments)) or 0
    except BrokenPipeError:
        raise
    except UnicodeEncodeError as error:  # an argument that had to go into a URL or a query
        print(f"tilewright: {error.object!a:.80} is not UTF-8 text", file=sys.stderr)
        return 1
    except Exception as error:
        if not _EXPECTED & {kind.__name__ for kind in type(error).__mro__}:
            raise
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"tilewright: {message}", file=sys.stderr)
        return 1


def _settings(arguments: Namespace) -> Settings:
    """An option overrides the setting of its name."""
    given = {
        name: value for name, value in vars(arguments).items() if name in Settings.model_fields and value is not None
    }
    try:
        return Settings(**given)
    except ValidationError as error:
        raise Refusal(422, f"bad setting: {explain(error.errors())}") from None
