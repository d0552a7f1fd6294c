"""What several test files share. A helper that one file needs lives in that file.

``data`` simulates rows, ``fits`` fits and compares models, and ``reference`` and ``oracles`` give independent
answers. ``documents`` and ``figures`` read what the package writes and draws. ``partitions`` and ``commands`` run it
on Dask and from the command line.
"""
