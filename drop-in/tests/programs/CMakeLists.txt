# A user's project. An MPI of integer handles gets no reference from this program.
cmake_minimum_required(VERSION 3.13)
project(user C)
find_package(MPI REQUIRED)
find_package(Farside 0.1 REQUIRED)
add_executable(windows windows.c)
target_link_libraries(windows PRIVATE Farside::mpi MPI::MPI_C)
