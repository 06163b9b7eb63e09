autosp_sources(sources formats)
add_library(autosp_formats STATIC ${sources})
target_link_libraries(autosp_formats PUBLIC autosp_internal nlohmann_json::nlohmann_json PRIVATE PkgConfig::xxhash)

add_subdirectory(text)

autosp_sources(sources config data hub report)
add_library(autosp_io STATIC ${sources})
target_link_libraries(autosp_io PUBLIC autosp_formats autosp_tokenizer autosp_chat
  PRIVATE tomlplusplus::tomlplusplus PkgConfig::crypto PkgConfig::zstd Threads::Threads ${CMAKE_DL_LIBS})
# libcurl is loaded when there is something to download: linking it would add thirty libraries to every start.
target_include_directories(autosp_io SYSTEM PRIVATE ${curl_INCLUDE_DIRS})

autosp_sources(sources cache)
add_library(autosp_cache STATIC ${sources})
target_link_libraries(autosp_cache PUBLIC autosp_formats)

add_subdirectory(cluster)

autosp_sources(sources device/cpu)
add_library(autosp_cpu_device STATIC ${sources})
target_link_libraries(autosp_cpu_device PUBLIC autosp_cache autosp_cluster autosp_codegen_cpu Threads::Threads)
# Its sums are the only arithmetic of a step that is not generated.
set_property(SOURCE device/cpu/collectives.cpp PROPERTY COMPILE_OPTIONS -O3)

# Compiled even when it is not linked, so that CI checks it.
add_library(autosp_cuda_left_out OBJECT device/cuda/left_out.cpp)
target_link_libraries(autosp_cuda_left_out PRIVATE autosp_internal)
if(AUTOSP_CUDA)
  autosp_sources(sources device/cuda)
  list(FILTER sources EXCLUDE REGEX left_out.cpp)
  add_library(autosp_cuda_device STATIC ${sources})
  target_link_libraries(autosp_cuda_device PRIVATE autosp_cache autosp_codegen_gpu autosp_cuda_headers Threads::Threads
    ${CMAKE_DL_LIBS})
  # Users do not call it, so it lies with the libraries. It compiles nothing, and the linker leaves LLVM out.
  add_executable(autosp-gpu-worker programs/autosp_gpu_worker.cpp)
  target_link_libraries(autosp-gpu-worker PRIVATE autosp_cuda_device autosp_cuda_headers)
  set_target_properties(autosp-gpu-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
else()
  add_library(autosp_cuda_device STATIC $<TARGET_OBJECTS:autosp_cuda_left_out>)
endif()
target_link_libraries(autosp_cuda_device PUBLIC autosp_cluster)

if(AUTOSP_CUDA)
  add_subdirectory(simulator)
  add_executable(autosp-sim programs/autosp_sim.cpp)
  target_link_libraries(autosp-sim PRIVATE autosp_sim autosp_formats autosp_cuda_headers)
endif()

add_library(autosp_devices STATIC device/select.cpp)
target_link_libraries(autosp_devices PUBLIC autosp_cpu_device autosp_cuda_device)
if(AUTOSP_CUDA)
  add_dependencies(autosp_devices autosp-gpu-worker)
endif()

autosp_sources(sources tune)
add_library(autosp_tune STATIC ${sources})
target_link_libraries(autosp_tune PUBLIC autosp_devices)

autosp_sources(sources execute train check checkpoint commands)
add_library(autosp_runtime STATIC ${sources})
# Merging an adapter multiplies matrices on the host.
set_property(SOURCE train/adapter.cpp PROPERTY COMPILE_OPTIONS -ftree-vectorize)
target_link_libraries(autosp_runtime PUBLIC autosp_io autosp_tune autosp_codegen_graph autosp_codegen_gpu ${CMAKE_DL_LIBS})

# What users link. It exports what api/ defines and hides the rest, LLVM included, so a program may have its own.
autosp_sources(sources api)
add_library(autosp_api SHARED ${sources})
add_library(autosp::runtime ALIAS autosp_api)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(autosp_api PROPERTIES OUTPUT_NAME autosp_runtime EXPORT_NAME runtime LINK_DEPENDS ${exports})
autosp_public_headers(autosp_api ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(autosp_api PUBLIC autosp_dsl PRIVATE "$<BUILD_INTERFACE:autosp_runtime;CLI11::CLI11>" autosp_models)
target_link_options(autosp_api PRIVATE LINKER:--version-script=${exports} LINKER:--exclude-libs,ALL
  LINKER:--build-id)
set_property(SOURCE api/command_line.cpp PROPERTY COMPILE_DEFINITIONS AUTOSP_VERSION="${PROJECT_VERSION}")
if(AUTOSP_CUDA)
  add_dependencies(autosp_api autosp_sim)
endif()

add_executable(autosp-run programs/autosp_run.cpp)
add_executable(autosp::run ALIAS autosp-run)
set_target_properties(autosp-run PROPERTIES EXPORT_NAME run)
target_link_libraries(autosp-run PRIVATE autosp::runtime)
