#pragma once

// Waking a thread takes longer than a small command's work, so a thread that expects more stays
// awake for a moment. It yields its core meanwhile. It stops trying for a while if nothing comes,
// or if another thread keeps that core, since a sleeper would have been given it back sooner.

#include <functional>

namespace gpubridge::os {

/// False if the thread should go to sleep after all. In a simulation it always should.
bool spin_until(const std::function<bool()>& is_over);

} // namespace gpubridge::os
