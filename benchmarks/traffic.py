"""What Dask's own records say has moved."""

import pickle
from contextlib import contextmanager

from distributed import SchedulerPlugin


class Traffic(SchedulerPlugin):
    """Every task and every small result passes through the scheduler, which must be in this process."""

    name = "traffic"

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.orders = []
        self.replies = []
        self.scattered = 0
        self.ran = []
        """(the task's name on the dashboard, the worker)."""

    @property
    def bytes(self):
        return sum(map(len, self.orders + self.replies))

    def transition(self, key, start, finish, *args, **details):
        task = self.scheduler.tasks.get(key)
        if finish == "processing":
            self.orders.append(pickle.dumps(task.run_spec))
        elif (start, finish) == ("processing", "memory"):
            self.ran.append((task.prefix.name, details["worker"]))


@contextmanager
def watching(scheduler):
    traffic, handlers = Traffic(scheduler), dict(scheduler.handlers)

    async def gather(keys, serializers=None):
        response = await handlers["gather"](keys=keys, serializers=serializers)
        traffic.replies += [b"".join(result.frames) for result in response.get("data", {}).values()]
        return response

    async def scatter(**message):
        traffic.scattered += 1
        return await handlers["scatter"](**message)

    scheduler.add_plugin(traffic)
    scheduler.handlers.update(gather=gather, scatter=scatter)
    try:
        yield traffic
    finally:
        scheduler.handlers.update(handlers)
        scheduler.remove_plugin(traffic.name)


def transfers_between_workers(client):
    """How many results the workers have fetched from each other so far."""
    return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())
