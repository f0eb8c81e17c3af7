// The kernels that know a swarm's types. They come after its source. abi.hpp explains them.

namespace gpubridge::swarm_detail {

using own_runner = runner<listing<0>::list>;
using own_entry = entry<listing<0>::state>;

#ifndef GPUBRIDGE_DETAIL_QUERY

extern "C" __global__ void gpubridge_run(plan sizes, u64* records, const u32* next,
                                         const chain* chains, own_entry* entries, u32* stamps,
                                         u64* sent, u64* answers, u32* counters) {
  const u32 index = thread_index();
  if (index < sizes.count && chains[index].entry != 0) {
    const outbox out{sent, counters, listing<0>::record_words, sizes.region_records,
                     sizes.partitions};
    outbox_of_block() = out;
    own_runner::run(sizes, records, next, chains[index], entries, stamps, out, answers);
  }
}

extern "C" __global__ void gpubridge_describe(description* out, const void* zeros) {
  copy_text(out->listed, listing<0>::text(), max_list_bytes);
  own_runner::describe_all<migration<0>>(*out, zeros);
}

extern "C" __global__ void gpubridge_migrate(u32 count, const u64* from, own_entry* to,
                                             failure_report* report) {
  report_failures_to(report);
  if (const u32 index = thread_index(); index < count) {
    own_runner::migrate<migration<0>>(index, from, to);
  }
}

#endif

} // namespace gpubridge::swarm_detail
