"""Training data: checking it, splitting it, describing its columns, and summing over its rows."""

from shallows.data.batches import Batch
from shallows.data.dataset import Dataset, Summary

__all__ = ["Batch", "Dataset", "Summary"]
