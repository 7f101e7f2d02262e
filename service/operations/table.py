"""The method and path of each operation. The HTTP server and the local client both read this table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from service.operations.catalog import Catalog
from service.operations.jobs import Jobs
from service.operations.kernels import Kernels
from service.operations.lookup import Lookup


class Route(NamedTuple):
    method: str
    path: str  # under /v1; a part in braces is the operation's parameter of that name
    operation: Callable[..., Any]
    slow: bool = False  # whether it waits for the compiler or moves much data


def routes(jobs: Jobs, kernels: Kernels, lookup: Lookup, catalog: Catalog) -> dict[str, list[Route]]:
    """The routes, under their headings in the OpenAPI document."""
    return {
        "jobs": [
            Route("POST", "/jobs", jobs.submit_job, slow=True),
            Route("POST", "/models", jobs.submit_model, slow=True),
            Route("GET", "/jobs", jobs.list_jobs),
            Route("POST", "/jobs/prune", jobs.prune_jobs, slow=True),
            Route("GET", "/jobs/{id}", jobs.get_job),
            Route("POST", "/jobs/{id}/cancel", jobs.cancel_job),
            Route("DELETE", "/jobs/{id}", jobs.delete_job, slow=True),
            Route("GET", "/jobs/{id}/trials", jobs.list_trials),
            Route("GET", "/jobs/{id}/trials/{number}", jobs.get_trial),
            Route("GET", "/jobs/{id}/series", jobs.get_series),
            Route("GET", "/jobs/{id}/bundle", kernels.download_for_job),
        ],
        "kernels": [
            Route("GET", "/kernels", kernels.list_kernels),
            Route("POST", "/kernels/lookup", lookup.lookup_kernel, slow=True),
            Route("POST", "/models/lookup", lookup.lookup_model, slow=True),
            Route("GET", "/kernels/{id}", kernels.get_kernel),
            Route("DELETE", "/kernels/{id}", kernels.delete_kernel, slow=True),
            Route("GET", "/kernels/{id}/schedule", kernels.get_schedule),
            Route("GET", "/kernels/{id}/loops", kernels.get_loops, slow=True),
            Route("GET", "/kernels/{id}/source", kernels.get_source),
            Route("GET", "/kernels/{id}/manifest", kernels.get_manifest),
            Route("GET", "/kernels/{id}/bundle", kernels.download),
        ],
        "catalog": [
            Route("POST", "/check", catalog.check_job, slow=True),
            Route("GET", "/history", catalog.list_history),
            Route("GET", "/bests", catalog.list_best_changes),
            Route("GET", "/operators", catalog.list_operators, slow=True),
            Route("GET", "/targets", catalog.list_targets),
            Route("GET", "/workers", catalog.list_workers),
            Route("GET", "/limits", catalog.get_limits),
        ],
    }
