cmake_minimum_required(VERSION 3.16)
project(remx_examples C CXX)

find_package(remx 0.1 REQUIRED)

add_executable(product product.c)
target_link_libraries(product PRIVATE remx::mxnet ${CMAKE_DL_LIBS})

add_executable(fit_line fit_line.cc)
target_compile_features(fit_line PRIVATE cxx_std_11)
target_link_libraries(fit_line PRIVATE remx::mxnet)
