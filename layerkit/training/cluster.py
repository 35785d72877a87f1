"""joblib's Dask backend, set up so that losing a worker does not lose the search."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from layerkit.core.errors import import_extra


@contextmanager
def on_dask(client: Any) -> Iterator[None]:
    """Run scikit-learn's searches, and any other joblib work, on a `distributed.Client`."""
    import dask.config

    joblib = import_extra("joblib", "tables")
    # Dask would warn about each large table, which is sent this way on purpose and only once.
    quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
    with dask.config.set(quiet), joblib.parallel_config("dask", client=_Durable(client)):
        yield


class _Durable:
    """The client as joblib sees it."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    async def scatter(self, data: Any, **_: Any) -> Any:
        """Scattered data dies with its worker, but Dask can make a task's result again."""
        return self.client.submit(partial(_table, data), pure=False)

    def ncores(self) -> dict[str, int]:
        """joblib would take a single thread to mean that it should do the work here."""
        threads: dict[str, int] = self.client.nthreads()
        return dict.fromkeys(threads, 2) if sum(threads.values()) == 1 else threads


def _table(data: Any) -> Any:
    return data
