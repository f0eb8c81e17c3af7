target_sources(gpubridge_actors PRIVATE
  actor_table.cpp
  batch_intake.cpp
  coordinator_grain.cpp
  fault_search.cpp
  member_names.cpp
  parcel_exchange.cpp
  partition_grain.cpp
  partition_run.cpp
  piece_chain.cpp
  programs.cpp
  publisher.cpp
  round_runner.cpp)

function(embed_swarm_text file name)
  gpubridge_embed_text(gpubridge_actors ${file} gpubridge::actors::swarms ${name}_text)
endfunction()
embed_swarm_text(${PROJECT_SOURCE_DIR}/messages/swarm_hash.hpp hash)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/abi.hpp abi)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/actor.cuh actor)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/handler_kernels.cuh handler_kernels)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/members.cuh members)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/query_kernels.cuh query_kernels)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/runner.cuh runner)
embed_swarm_text(${CMAKE_CURRENT_SOURCE_DIR}/device/table_kernels.cu table_kernels)
