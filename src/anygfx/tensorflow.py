"""Keras layers, `gather` and `dynamic_partition` on anygfx's kernels. Needs the `tensorflow` extra."""

from anygfx.compute.frameworks.tensorflow.indexing import dynamic_partition, gather
from anygfx.compute.frameworks.tensorflow.layers import BatchNormalization, Conv1D, Conv2D, Conv3D, Dense

__all__ = ["BatchNormalization", "Conv1D", "Conv2D", "Conv3D", "Dense", "dynamic_partition", "gather"]
