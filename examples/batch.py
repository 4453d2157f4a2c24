"""A batch job for a cluster: ingest a table once, and fit it at several ranks, side by side.

    python batch.py 's3://bucket/events/*.parquet' s3://bucket/run --modes patient,diagnosis,drug

The scheduler is the one in DASK_SCHEDULER_ADDRESS. The fits go on if this script is stopped, and
`swiftdask jobs` finds them again.
"""

import argparse
import os

from distributed import Client

import swiftdask as sd

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("table", help="a path, a URL or a glob")
parser.add_argument("folder", help="a path or a URL for the tensor and the models")
parser.add_argument("--modes", required=True, help="columns, the samples' first: A,B,C")
parser.add_argument("--ranks", type=int, nargs="+", default=[5, 10, 20])
options = parser.parse_args()

with Client(os.environ["DASK_SCHEDULER_ADDRESS"]) as client:
    X = sd.ingest(options.table, f"{options.folder}/tensor.zarr", options.modes.split(","), client=client)
    print(X)

    jobs = [
        sd.submit(sd.SWIFT(rank=rank), X, output=f"{options.folder}/rank-{rank}.zarr", client=client)
        for rank in options.ranks
    ]
    for job in jobs:
        model = job.result()
        print(f"Rank {model.rank}: objective {model.objective_:.7g}, saved as {job.info()['output']}")
