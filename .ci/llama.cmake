# llama-cpp-python forces this on in CMake's cache, and never loads the library. A plain variable wins.
set(LLAMA_BUILD_COMMON OFF)
