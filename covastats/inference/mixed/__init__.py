"""Models with random intercepts: their record, variances, groups and tests."""
