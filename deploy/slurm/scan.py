"""Scan a table on Dask workers that SLURM starts, and give the nodes back afterwards.

    python scan.py /shared/orders --label status --out /shared/orders-scan --queue cpu --interface ib0

The data, the output folder and this Python environment must be on a file system that the nodes share.
"""

import argparse

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import distnoise


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--label", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--interface", required=True, help="The network between this host and the nodes.")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8, help="For each job.")
    parser.add_argument("--memory", default="16GB", help="For each job.")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--method", default="committee")
    parser.add_argument("--keys", default=".", help="A shared folder for this run's TLS keys.")
    return parser.parse_args(arguments)


def main(arguments=None):
    given = parse(arguments)
    cluster = SLURMCluster(
        job_name="distnoise",
        queue=given.queue,
        account=given.account,
        walltime=given.walltime,
        cores=given.cores,
        memory=given.memory,
        # distnoise's loops release the GIL, and the threads of one process share its models.
        processes=1,
        interface=given.interface,
        # Without TLS, any other user of the cluster could run code through the scheduler.
        security=True,
        shared_temp_directory=given.keys,
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    # Jobs may queue for long. The scan starts with the first worker, and the others join in.
    with cluster, Client(cluster) as client, dask.config.set({"distnoise.worker-timeout": "12 hours"}):
        cluster.scale(jobs=given.jobs)
        print(distnoise.scan(given.data, given.label, method=given.method, out=given.out, client=client))


if __name__ == "__main__":
    main()
