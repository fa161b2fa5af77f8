"""GPU math that works on the AMD GPU you have. The names in `__all__` are the public interface.

They load at first use, so that the `anygfx` command has Ctrl-C in hand before the slow imports begin.
"""

from anygfx._version import __version__ as __version__

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from anygfx._functions import *  # noqa: F403
    from anygfx._public import *  # noqa: F403
else:

    def __getattr__(name):
        from importlib import import_module, util

        # `from anygfx import targets` asks here before it looks for a module.
        if name in ("fft", "linalg", "sparse") or not (
            name.isidentifier() and util.find_spec(f"{__name__}.{name}")
        ):
            public = import_module(f"{__name__}._public")
            globals().update({key: getattr(public, key) for key in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")


del TYPE_CHECKING
