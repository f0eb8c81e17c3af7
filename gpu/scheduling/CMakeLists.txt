# The threads and queues that back ends have in common.
gpubridge_add_library(scheduling
  SOURCES
    batch_queue.cpp
    cancel_watch.cpp
    driver_context.cpp
    job_thread.cpp
    lookahead.cpp
    mapping_limits.cpp
    path_log.cpp
    stream_runner.cpp
    thread_pool.cpp
  PUBLIC Threads::Threads
  PRIVATE gpubridge_messages)
