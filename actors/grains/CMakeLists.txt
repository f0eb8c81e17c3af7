target_sources(gpubridge_actors PRIVATE
  activation_interleaving.cpp
  background_tasks.cpp
  live_grain_unasked.cpp
  reminder_scanner.cpp
  saving/reminder_table.cpp
  topics/message_log.cpp
  topics/topic_grain.cpp)
