autosp_sources(sources formats)
add_library(autosp_formats STATIC ${sources})
target_link_libraries(autosp_formats PUBLIC autosp_internal nlohmann_json::nlohmann_json)
