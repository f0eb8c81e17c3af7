// control_kernels.cu in OpenCL C, without the kernels that fault.

kernel void hold(volatile global uint* latch) {
  atomic_xchg(&latch[1], 1);
  while (atomic_or(&latch[0], 0) == 0) {
  }
}

kernel void fold(global uint* state, uint step) {
  *state = *state * 31 + step;
}

kernel void hold_and_spoil(volatile global uint* latch, volatile global uint* cells) {
  atomic_xchg(&latch[1], 1);
  while (atomic_or(&latch[0], 0) == 0) {
  }
  cells[0] = ~0U;
}

kernel void smear(global uint* cells, int first) {
  cells[first + (int)get_global_id(0)] = ~0U;
}
