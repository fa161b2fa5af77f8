"""Keras's layers with only their arithmetic replaced, so arguments, weights and saved files are Keras's."""

from __future__ import annotations

import warnings
from typing import Any

import keras
import tensorflow as tf

from anygfx._support.errors import AnygfxWarning, BadValue
from anygfx.compute.array.creation import DeviceLike
from anygfx.compute.frameworks.devices import device_label
from anygfx.compute.frameworks.tensorflow import functions
from anygfx.compute.runtime.dtypes import FLOATS

_serializable = keras.saving.register_keras_serializable(package="anygfx")


class _OnAnygfx(keras.layers.Layer):
    def __init__(self, *arguments: Any, device: DeviceLike = None, **options: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise BadValue(f"Keras's backend is {keras.backend.backend()}; expected KERAS_BACKEND=tensorflow")
        super().__init__(*arguments, **options)
        self._anygfx_device = device_label(device)
        self.supports_jit = False  # XLA can't call Python, and Keras then leaves it off

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "device": self._anygfx_device}

    def _is_left_to_keras(self, inputs: Any, unsupported: dict[str, Any] | None = None) -> bool:
        """Warns if so. `unsupported` says of each option that anygfx lacks whether it is in use."""
        reasons = {
            "sparse or ragged input": isinstance(inputs, tf.SparseTensor | tf.RaggedTensor),
            f"input of {inputs.dtype.name}": inputs.dtype.name not in FLOATS,
            "quantization": self.quantization_mode,
            **(unsupported or {}),
        }
        if used := [reason for reason, applies in reasons.items() if applies]:
            message = f"the layer {self.name} is left to Keras, since anygfx lacks: {', '.join(used)}"
            warnings.warn(message, AnygfxWarning, stacklevel=2)
        return bool(used)

    def _product_operands(self, inputs: tf.Tensor) -> list[tf.Tensor | None]:
        return [inputs, _value(self.kernel, inputs.dtype), _value(self.bias, inputs.dtype)]


@_serializable
class Dense(_OnAnygfx, keras.layers.Dense):
    """`keras.layers.Dense` on anygfx. It also takes `device=`."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if self._is_left_to_keras(inputs):
            return keras.layers.Dense.call(self, inputs)
        x, kernel, bias = self._product_operands(inputs)
        return self.activation(functions.dense(x, kernel, bias, self._anygfx_device))

    def quantized_call(self, inputs: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
        self._is_left_to_keras(inputs)
        return super().quantized_call(inputs, *arguments, **options)


class _Convolution(_OnAnygfx):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        unsupported = {
            "several batch axes": inputs.shape.rank != self.rank + 2,
            "a subclass's convolution_op": type(self).convolution_op
            is not keras.layers.Conv2D.convolution_op,
        }
        if self._is_left_to_keras(inputs, unsupported):
            return super().call(inputs)
        padding = self.padding
        if padding == "causal":
            padding = ((self.dilation_rate[0] * (self.kernel_size[0] - 1), 0),)
        settings = {
            "stride": tuple(self.strides),
            "padding": padding,
            "dilation": tuple(self.dilation_rate),
            "groups": self.groups,
        }
        convolve = functions.Convolution(
            settings, self.data_format == "channels_last", self.compute_output_shape
        )
        x, kernel, bias = self._product_operands(inputs)
        return self.activation(convolve(x, kernel, bias, self._anygfx_device))


@_serializable
class Conv1D(_Convolution, keras.layers.Conv1D):
    """`keras.layers.Conv1D` on anygfx. It also takes `device=`."""


@_serializable
class Conv2D(_Convolution, keras.layers.Conv2D):
    """`keras.layers.Conv2D` on anygfx. It also takes `device=`."""


@_serializable
class Conv3D(_Convolution, keras.layers.Conv3D):
    """`keras.layers.Conv3D` on anygfx. It also takes `device=`."""


@_serializable
class BatchNormalization(_OnAnygfx, keras.layers.BatchNormalization):
    """`keras.layers.BatchNormalization` on anygfx. It also takes `device=`."""

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        learns = training and self.trainable
        unsupported = {
            "a mask": learns and mask is not None,
            "renorm": learns and getattr(self, "renorm", False),
            "synchronized": learns and self.synchronized,
            "channels on the first axis": self.axis % inputs.shape.rank == 0,
            "more than 5 axes": inputs.shape.rank > 5,
        }
        if self._is_left_to_keras(inputs, unsupported):
            return keras.layers.BatchNormalization.call(self, inputs, training=training, mask=mask)
        dtype = tf.float64 if inputs.dtype == tf.float64 else tf.float32
        moving = None if learns else (_value(self.moving_mean, dtype), _value(self.moving_variance, dtype))
        y, mean, inv_std = functions.batch_norm(
            inputs,
            _value(self.gamma, dtype),
            _value(self.beta, dtype),
            moving,
            self.axis,
            self.epsilon,
            self._anygfx_device,
        )
        if learns:
            # Keras averages the biased variance, where anygfx's own running one is unbiased.
            variance = tf.maximum(inv_std**-2 - self.epsilon, 0)
            for average, seen in ((self.moving_mean, mean), (self.moving_variance, variance)):
                average.assign(_value(average, dtype) * self.momentum + seen * (1 - self.momentum))
        return y


def _value(variable: Any, dtype: tf.DType) -> tf.Tensor | None:
    """Read here, since `tf.custom_gradient` can't follow a variable that is read inside it."""
    return None if variable is None else tf.cast(tf.convert_to_tensor(variable), dtype)
