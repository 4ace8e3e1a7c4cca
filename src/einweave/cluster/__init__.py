"""Ranges of slices on Dask's workers, and checkpoints of what they have added up.

Only `dispatch` and `resident` import Dask, and they are imported only for a run on a cluster.
"""
