"""The backend "anygfx" of `torch.compile`.

AOTAutograd gives a forward and a backward graph of ATen operators. Each is cut into `segments`, which are
traced once for each signature and replayed as fused plans, just as single operators are.
"""
