"""The running service: its loop, reloading, metrics and Dask."""
