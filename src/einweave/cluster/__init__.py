"""Ranges of slices on Dask's workers, and checkpoints of what they have added up.

`dispatch`, `resident` and `shipment` need Dask, and are imported only for a run on a cluster.
"""
