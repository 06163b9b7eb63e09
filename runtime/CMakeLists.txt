autosp_sources(sources formats)
add_library(autosp_formats STATIC ${sources})
target_link_libraries(autosp_formats PUBLIC autosp_internal nlohmann_json::nlohmann_json)

autosp_sources(sources config data hub)
add_library(autosp_io STATIC ${sources} train/metrics.cpp train/progress.cpp)
target_link_libraries(autosp_io PUBLIC autosp_formats PRIVATE tomlplusplus::tomlplusplus)
