"""A real Dask scheduler with two worker processes on loopback, one of which dies in mid-job."""

import subprocess
import sys
from contextlib import contextmanager

from distributed import LocalCluster, SchedulerPlugin

ANY_PORT = "127.0.0.1:0"


class _Killer(SchedulerPlugin):
    """Kills the worker that is handed the job's third task."""

    def __init__(self, scheduler, workers):
        self.scheduler, self.workers, self.started = scheduler, workers, 0

    def transition(self, key, start, finish, *_, **__):
        self.started += finish == "processing"
        if finish == "processing" and self.started == 3:
            self.workers[int(self.scheduler.tasks[key].processing_on.name)].kill()


@contextmanager
def losing_a_worker():
    """Gives the scheduler's address, and the workers' processes."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=ANY_PORT, silence_logs=50) as cluster:
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        start += ["--nthreads=1", "--no-nanny", "--host=127.0.0.1", "--no-dashboard"]
        start += [f"--dashboard-address={ANY_PORT}"]
        workers = [subprocess.Popen([*start, f"--name={i}"], stderr=subprocess.DEVNULL) for i in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            cluster.scheduler.add_plugin(_Killer(cluster.scheduler, workers))
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
