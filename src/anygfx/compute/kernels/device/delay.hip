// Keeps the GPU busy for a few nanoseconds a step, so that the host can queue work behind it.

extern "C" __global__ void delay(float* out, int steps) {
  float value = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) value = value * 0.5f + 1;
  *out = value;
}
