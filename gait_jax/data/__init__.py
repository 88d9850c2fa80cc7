"""Data sets, silhouettes, sampling and augmentation."""
