"""`empty` and `empty_strided` on real tensors. In a trace they are `creation`'s zeros."""

from anygfx.compute.frameworks.torch.aten.replay import allocating
from anygfx.compute.frameworks.torch.device import factories
from anygfx.compute.frameworks.torch.device.library import implement

implement("empty.memory_format", allocating(factories.empty))
implement("empty_strided", allocating(factories.empty_strided))
