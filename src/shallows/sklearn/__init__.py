"""scikit-learn estimators that need no tuning. Needs the extra ``sklearn``."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        "shallows.sklearn needs scikit-learn. Install the extra 'sklearn': pip install "
        '".[sklearn]" in the source folder, or pip install scikit-learn.'
    ) from error

from shallows.sklearn.classifier import MLPClassifier
from shallows.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
