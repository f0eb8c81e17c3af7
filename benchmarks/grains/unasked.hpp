#pragma once

#include "benchmarks/grains/meter_cluster.hpp"

namespace gpubridge::bench {

/// What runs with no call of a client's: reminders, and a topic's subscribers.
void stored_reminders();
void reminders_due_together(meter_cluster::store kind);
void topics();

} // namespace gpubridge::bench
