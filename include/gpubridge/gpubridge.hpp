#pragma once

// All of the API but the parts for CAF. Unless its comment says otherwise:
//
// - Any thread may call a function, and may use a handle while others use it or its copies.
// - A call returns at once, and copies what it keeps of its arguments.
// - A failure comes as an `error`, in a result or in the first future that depends on the work.
//   Only a lack of host memory throws, and what the application itself gives to be run at once.
// - A struct is a plain value, which needs a lock if one thread changes it while another reads it.
//
// The namespaces `detail` and `client`, and the constructors that take their types, are not API.

#include <gpubridge/cluster.hpp>
#include <gpubridge/code_file.hpp>
#include <gpubridge/collective.hpp>
#include <gpubridge/gemm.hpp>
#include <gpubridge/grain.hpp>
#include <gpubridge/grain_set.hpp>
#include <gpubridge/node.hpp>
#include <gpubridge/npy.hpp>
#include <gpubridge/promise.hpp>
#include <gpubridge/statistics.hpp>
#include <gpubridge/stream.hpp>
#include <gpubridge/swarm.hpp>
#include <gpubridge/topic.hpp>
#include <gpubridge/trace.hpp>
