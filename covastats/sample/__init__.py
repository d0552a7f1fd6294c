"""Who was observed, and how: weights and clusters, the covariance that they call for, folds and resamples."""
