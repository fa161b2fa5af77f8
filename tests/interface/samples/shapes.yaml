gemm: [{name: sample, sizes: [[40, 72, 64]]}]
