"""anygfx's kernels as layers of PyTorch and Keras, behind `anygfx.torch` and `anygfx.tensorflow`."""

import importlib.util


def require(framework: str) -> None:
    if importlib.util.find_spec(framework) is None:
        message = f"anygfx.{framework} needs {framework}: install anygfx with its `{framework}` extra"
        raise ModuleNotFoundError(message, name=framework)
