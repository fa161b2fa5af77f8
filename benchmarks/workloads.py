"""The problems that the benchmarks time."""

# (batch, m, n, k)
LARGE_GEMM = (1, 4096, 4096, 4096)
MIXED_GEMMS = (
    (1, 1024, 1024, 1024),
    (1, 2048, 2048, 2048),
    (1, 4097, 4095, 1023),
    (1, 8192, 64, 8192),
    (1, 64, 64, 65536),
    (256, 128, 128, 128),
)
TRANSPOSES = ("NN", "NT", "TN")

SUMS = (
    ((2**28,), (0,)),
    *(((4096, 3, 280, 81), axes) for axes in ((0,), (1,), (3,), (0, 2, 3))),
)

BATCH_NORMS = ((256, 64, 56, 56), (256, 256, 14, 14), (256, 2048, 7, 7))

# ResNet-50's distinct convolutions, as torchvision builds it: (inputs, side, outputs, taps, stride).
RESNET_BATCH = 64
RESNET_CONVOLUTIONS = (
    (3, 224, 64, 7, 2),
    (64, 56, 64, 1, 1),
    (64, 56, 64, 3, 1),
    (64, 56, 256, 1, 1),
    (256, 56, 64, 1, 1),
    *(
        each
        for width, side in ((128, 28), (256, 14), (512, 7))
        for each in (
            (2 * width, 2 * side, width, 1, 1),
            (width, 2 * side, width, 3, 2),
            (width, side, 4 * width, 1, 1),
            (2 * width, 2 * side, 4 * width, 1, 2),
            (4 * width, side, width, 1, 1),
            (width, side, width, 3, 1),
        )
    ),
)
