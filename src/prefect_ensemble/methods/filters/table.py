"""The filters, by the names that a study gives them."""

from prefect_ensemble.methods.filters.base import Filter
from prefect_ensemble.methods.filters.kalman import KalmanFilter
from prefect_ensemble.methods.filters.particle import ParticleFilter

FILTERS: dict[str, type[Filter]] = {"kalman": KalmanFilter, "particle": ParticleFilter}
