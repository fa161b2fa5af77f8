"""Trains a small residual network on scikit-learn's digits, with Keras layers that run on anygfx.

pip install 'anygfx[tensorflow]' scikit-learn
ANYGFX_DEVICE=virtual:gfx1031 python examples/train_keras.py
"""

import argparse

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import anygfx
from anygfx.tensorflow import BatchNormalization, Conv2D, Dense

BATCH = 32


def conv_and_norm(x: keras.KerasTensor, channels: int, stride: int = 1) -> keras.KerasTensor:
    x = Conv2D(channels, 3, stride, padding="same", use_bias=False)(x)
    return BatchNormalization(momentum=0.9)(x)  # the default's averages need longer than this run


def network(channels: int = 16) -> keras.Model:
    relu = keras.activations.relu
    images = keras.Input((8, 8, 1))
    x = relu(conv_and_norm(images, channels))
    x = relu(conv_and_norm(x, channels, stride=2))
    x = relu(x + conv_and_norm(relu(conv_and_norm(x, channels)), channels))
    return keras.Model(images, Dense(10)(keras.layers.Flatten()(x)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    data = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        data.images[..., None] / 16, data.target, test_size=360, random_state=0, stratify=data.target
    )
    steps = len(images) // BATCH
    keras.utils.set_random_seed(options.seed)
    print(f"Training on {anygfx.device().name}", flush=True)

    model = network()
    rate = keras.optimizers.schedules.CosineDecay(0.025, options.epochs * steps)
    model.compile(
        keras.optimizers.SGD(rate, momentum=0.9),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(images[: steps * BATCH], labels[: steps * BATCH], BATCH, options.epochs, verbose=2)
    _, accuracy = model.evaluate(test_images, test_labels, batch_size=len(test_images), verbose=0)
    print(f"held-out accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
