# Installs the libraries and the header, with a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/runnel)

install(TARGETS runnel runnel_static EXPORT runnel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/runnel.h TYPE INCLUDE)

install(EXPORT runnel NAMESPACE runnel:: FILE runnel-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(runnel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/runnel-config.cmake ${PROJECT_BINARY_DIR}/runnel-config-version.cmake
        DESTINATION ${package_folder})

# Relative paths keep the file right under any prefix.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/runnel.pc.in runnel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/runnel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
