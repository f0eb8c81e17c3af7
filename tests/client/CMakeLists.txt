add_subdirectory(source)

gpubridge_add_test(client
  SOURCES arrays_test.cpp cbor_test.cpp exchange_plan_test.cpp flow_test.cpp future_test.cpp
  LINK gpubridge_client)
gpubridge_add_test(grain_fields SOURCES fields_test.cpp LINK gpubridge_client)
