# find_package(Farside) gives the target Farside::mpi. List it ahead of MPI's:
#
#   target_link_libraries(app PRIVATE Farside::mpi MPI::MPI_C)

if(NOT TARGET Farside::mpi)
  get_filename_component(Farside_LIBRARY
    "${CMAKE_CURRENT_LIST_DIR}/../../../@LIBDIR@/libfarside_mpi.so" ABSOLUTE)
  add_library(Farside::mpi SHARED IMPORTED)
  # The linker must keep both libraries; see farside-mpi.pc.
  set_target_properties(Farside::mpi PROPERTIES
    IMPORTED_LOCATION "${Farside_LIBRARY}"
    IMPORTED_SONAME libfarside_mpi.so
    INTERFACE_LINK_OPTIONS "LINKER:--no-as-needed")
endif()
