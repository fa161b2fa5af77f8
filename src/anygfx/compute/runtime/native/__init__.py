"""The C that makes a repeated call quick. It does only the plain case, and the Python beside it does all.

- `library` builds and loads such C, and lays out its data.
- `program` describes a program to `program.c`, which takes its memory through `pool.c`.
"""
