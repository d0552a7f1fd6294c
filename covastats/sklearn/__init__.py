"""The models as scikit-learn classifiers, on our solver or with any classifier as the stage learner."""

from covastats.errors import import_extra

import_extra("sklearn", "sklearn", "covastats.sklearn")

from covastats.sklearn.classifiers import COVAClassifier, LCOVAClassifier, OVAClassifier  # noqa: E402
from covastats.sklearn.ranks import join_ranks  # noqa: E402

__all__ = ["COVAClassifier", "LCOVAClassifier", "OVAClassifier", "join_ranks"]
