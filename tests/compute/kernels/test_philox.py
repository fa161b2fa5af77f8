import numpy as np

import anygfx

SOURCE = """
#include <anygfx/philox.h>
using namespace anygfx;
extern "C" __global__ void draw(const u64* inputs, u32* outputs) {
  const u64* own = inputs + 3 * threadIdx.x;
  store(outputs + 4 * threadIdx.x, philox(own[2], own[0], own[1]));
}"""

# Random123's known answers for Philox4x32-10: four words of the counter, two of the key, and four results.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_philox_gives_the_known_answers(gpu):
    words = np.array([int(word, 16) for word in KNOWN_ANSWERS.split()], np.uint32).reshape(-1, 10)
    outputs = anygfx.empty((len(words), 4), np.uint32, device=gpu)
    gpu.compile(SOURCE).kernel("draw")(1, len(words), anygfx.asarray(words[:, :6].copy(), gpu), outputs)
    np.testing.assert_array_equal(outputs.numpy(), words[:, 6:])
