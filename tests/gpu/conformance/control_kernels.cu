// Kernels that let a test decide when a stream is busy, and see in what order it worked.

/// Sets latch[1], and runs until latch[0] is set.
extern "C" __global__ void hold(volatile unsigned* latch) {
  latch[1] = 1;
  __threadfence_system();
  while (latch[0] == 0) {
  }
}

/// Steps of this do not commute.
extern "C" __global__ void fold(unsigned* state, unsigned step) {
  *state = *state * 31 + step;
}

extern "C" __global__ void store_at(unsigned long long address) {
  *reinterpret_cast<volatile unsigned*>(address) = 1;
}

extern "C" __global__ void give_up() {
  __trap();
}

/// As `hold`, and then it writes.
extern "C" __global__ void hold_and_spoil(volatile unsigned* latch, volatile unsigned* cells) {
  latch[1] = 1;
  __threadfence_system();
  while (latch[0] == 0) {
  }
  cells[0] = ~0U;
}

/// Each thread writes a word, with no regard for the buffer's size.
extern "C" __global__ void smear(unsigned* cells, int first) {
  cells[first + static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x)] = ~0U;
}
