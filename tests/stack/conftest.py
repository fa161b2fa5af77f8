from stack.fixing import computer  # noqa: F401
