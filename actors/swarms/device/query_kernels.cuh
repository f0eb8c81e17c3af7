// The kernels of one query. They come after handler_kernels.cuh and `gpubridge_query::evaluate`.

namespace gpubridge::swarm_detail {

using query_value = decltype(gpubridge_query::evaluate(0, listing<0>::state()));

/// Its type and its size.
extern "C" __global__ void gpubridge_describe_value(u32* out) {
  out[0] = number_type_of<query_value>();
  out[1] = sizeof(query_value);
}

/// Where no entry is erased, `position` is null. So may `keys` be.
extern "C" __global__ void gpubridge_project(u32 count, const own_entry* entries, const u32* stamps,
                                             query_value* values, u64* keys, u32* position,
                                             failure_report* report) {
  report_failures_to(report);
  const u32 index = thread_index();
  if (index < count && (stamps[index] & is_erased) == 0) {
    const u32 to = position != nullptr ? atomicAdd(position, 1) : index;
    values[to] = gpubridge_query::evaluate(entries[index].key, entries[index].state);
    if (keys != nullptr) {
      keys[to] = entries[index].key;
    }
  }
}

} // namespace gpubridge::swarm_detail
