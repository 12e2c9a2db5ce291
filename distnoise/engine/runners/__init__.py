"""How a job reaches its partitions: in this process, or on a Dask cluster."""
