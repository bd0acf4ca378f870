"""Work on a Dask cluster, which is done on this machine when the cluster cannot do it.

Pure functions, such as the analysis of a scan's period, are Dask tasks (`executor`). A rule's state
is too large to travel with each job, so it stays on a worker, in a Dask actor (`host` there,
and `residents` here).
"""

from graphvigil.stream.service.dask.executor import DaskExecutor

__all__ = ["DaskExecutor"]
