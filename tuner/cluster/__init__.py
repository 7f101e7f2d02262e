"""Building, checking and timing on other machines, through Dask.

Each server embeds a `Scheduler`. `run_worker` joins one or several. A search connects with `Cluster`, and measures
through the `DaskBench` that it gives. `distributed` is imported only once one of these is used.
"""

from tuner.cluster.bench import DaskBench
from tuner.cluster.certificates import make_certificates
from tuner.cluster.client import Cluster
from tuner.cluster.roster import WorkerInfo
from tuner.cluster.scheduler import Scheduler
from tuner.cluster.transport import ClusterError
from tuner.cluster.worker import run_worker

__all__ = ["Cluster", "ClusterError", "DaskBench", "Scheduler", "WorkerInfo", "make_certificates", "run_worker"]
