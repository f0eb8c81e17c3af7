target_sources(gpubridge_actors PRIVATE
  activation_interleaving.cpp
  admin/admin_service.cpp
  admin/changing.cpp
  admin/reading.cpp
  background_tasks.cpp
  host_holding.cpp
  live_grain_unasked.cpp
  reminder_scanner.cpp
  saving/reminder_table.cpp
  topics/message_log.cpp
  topics/topic_grain.cpp)
