from enable.fix.fixing import computer  # noqa: F401
