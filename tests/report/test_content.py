"""A user's own tables and figures as blocks of a report."""

import matplotlib as mpl
import numpy as np
import pandas as pd

from covastats import write_report
from covastats.report import Figure, Table
from support.documents import pdf_text


def test_a_frame_becomes_cells():
    frame = pd.DataFrame({"p": [0.25, np.nan, 1], "n": [1200, 3, 4]}, pd.Index([10, 20, 30], name="class"))
    table = Table.from_frame(
        frame, "All.", columns={"n": "Rows", "p": "Share"}, formats={"p": ".0%"}, max_rows=2
    )
    assert table.header == ("class", "Rows", "Share")
    assert table.rows == (("10", "1,200", "25%"), ("20", "3", "–"))
    assert table.numeric == (False, True, True)
    assert table.caption == "All. The first 2 of 3 rows are shown."


def test_a_finished_matplotlib_figure_can_be_included(tmp_path):
    figure = mpl.figure.Figure()
    figure.subplots(1, 2)[1].set_title("Right panel")
    assert "Right panel" in pdf_text(write_report(Figure.from_matplotlib(figure), tmp_path / "a.pdf"))
