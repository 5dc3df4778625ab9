# Tests that each wait for their GPUs: cmake -B build && ctest --test-dir build -j 16
cmake_minimum_required(VERSION 3.20)
project(gpu_tests NONE)
enable_testing()

find_program(GPUBROKER gpubroker REQUIRED)

function(add_gpu_test name gpus)
  add_test(NAME ${name} COMMAND ${GPUBROKER} run --gpus ${gpus} --name ${name} ${ARGN})
endfunction()

foreach(case RANGE 1 6)
  add_gpu_test(small_${case} 1 ${PROJECT_SOURCE_DIR}/simulate ${case})
endforeach()
add_gpu_test(large 4 ${PROJECT_SOURCE_DIR}/simulate 7)
