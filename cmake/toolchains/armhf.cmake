# Cross-compiles for 32-bit Arm Linux with hardware floats, by default with Debian's
# gcc-arm-linux-gnueabihf, which targets Armv7.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR arm)
if(NOT CMAKE_C_COMPILER)
  set(CMAKE_C_COMPILER arm-linux-gnueabihf-gcc)
endif()
