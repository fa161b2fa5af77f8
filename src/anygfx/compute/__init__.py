"""Arrays and framework layers, on kernels that are compiled at run time for the exact GPU."""
