"""TensorFlow: calls to anygfx from its graphs, their gradients, and Keras layers over those."""

from anygfx.compute.frameworks import require

require("tensorflow")
