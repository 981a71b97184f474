# The part of opencl.py that needs the driver itself, and tensors that stay on the device.
if(RUNNEL_WITH_OPENCL)
  add_executable(opencl_speed opencl_speed.c)
  target_include_directories(opencl_speed PRIVATE ../src)
  target_link_libraries(opencl_speed PRIVATE runnel_static m)
endif()
