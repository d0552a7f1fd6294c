"""The results of ``pool``: those of several completed data sets, as one."""
