# Objects, not an archive: nothing refers to a model by name, so a linker would drop it.
autosp_sources(sources .)
add_library(autosp_models OBJECT ${sources})
target_link_libraries(autosp_models PUBLIC autosp::dsl)
