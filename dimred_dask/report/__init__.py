"""See a result: as one HTML page, or plot by plot on a Matplotlib axis."""

from dimred_dask.report.loadings import plot_loadings
from dimred_dask.report.model_plots import (
    plot_cross_validation,
    plot_cumulative_variance,
    plot_scree,
)
from dimred_dask.report.page import write_report
from dimred_dask.report.row_plots import plot_limits, plot_scores

__all__ = [
    "plot_cross_validation",
    "plot_cumulative_variance",
    "plot_limits",
    "plot_loadings",
    "plot_scores",
    "plot_scree",
    "write_report",
]
