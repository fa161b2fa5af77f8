"""Keras layers, and anygfx's functions on TensorFlow's tensors. Needs the `tensorflow` extra."""

from anygfx.compute.frameworks.tensorflow.declared import function_named as __getattr__  # noqa: F401
from anygfx.compute.frameworks.tensorflow.indexing import dynamic_partition, gather
from anygfx.compute.frameworks.tensorflow.layers import BatchNormalization, Conv1D, Conv2D, Conv3D, Dense

__all__ = ["BatchNormalization", "Conv1D", "Conv2D", "Conv3D", "Dense", "dynamic_partition", "gather"]
