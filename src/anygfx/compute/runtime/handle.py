"""What `copy` and `pickle` do with something that lives in a driver."""

from typing import Any, NoReturn, Self

from anygfx._support.errors import BadType


class Handle:
    """A copy would outlive the driver's object, so it is the handle itself. No other process can use one."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise BadType(f"a {type(self).__name__} belongs to this process, so it can't be pickled")
