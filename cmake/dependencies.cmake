# Each library is taken from the system, or else downloaded at a pinned release. All are used as
# headers only, except the system's fmt: compiling that into every file is slow.
include(FetchContent)

# Downloads a release of a GitHub repository. Further arguments go to FetchContent_Declare.
macro(memplan_download name repository tag sha256)
  message(NOTICE "memplan: downloading ${repository} ${tag}, which is not installed. "
                 "To build offline, install the packages that docs/install.md lists.")
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
                       URL_HASH SHA256=${sha256} ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

# Defines `target` as the headers of such a release, unless it has been found.
function(memplan_provide_headers target repository tag sha256)
  if(TARGET ${target})
    return()
  endif()
  string(MAKE_C_IDENTIFIER "memplan_${repository}" name)
  string(TOLOWER ${name} name)
  memplan_download(${name} ${repository} ${tag} ${sha256} SOURCE_SUBDIR headers-only)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${${name}_SOURCE_DIR}/include)
endfunction()

macro(memplan_find_headers package version target)
  if(NOT TARGET ${target})
    find_package(${package} ${version} QUIET)
  endif()
  memplan_provide_headers(${target} ${ARGN})
endmacro()

macro(memplan_find_cli11)
  memplan_find_headers(CLI11 2.1 CLI11::CLI11 CLIUtils/CLI11 v2.4.2
                       f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
endmacro()

memplan_find_headers(nlohmann_json 3.10 nlohmann_json::nlohmann_json nlohmann/json v3.11.3
                     0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
memplan_find_headers(fmt 8 fmt::fmt-header-only fmtlib/fmt 10.2.1
                     1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)

# FlatBuffers has spelled its CMake package in three ways, so look for the header itself.
find_path(MEMPLAN_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
if(MEMPLAN_FLATBUFFERS_INCLUDE_DIR)
  add_library(memplan::flatbuffers INTERFACE IMPORTED)
  target_include_directories(memplan::flatbuffers INTERFACE ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
endif()
memplan_provide_headers(memplan::flatbuffers google/flatbuffers v24.3.25
                        4157c5cacdb59737c5d627e47ac26b140e9ee28b1102f812b36068aab728c1ed)

add_library(memplan_third_party INTERFACE)
target_link_libraries(memplan_third_party INTERFACE
                      nlohmann_json::nlohmann_json memplan::flatbuffers)
if(TARGET fmt::fmt AND NOT MEMPLAN_SELF_CONTAINED)
  set(MEMPLAN_LINKS_FMT ON)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_libraries(memplan_third_party INTERFACE fmt::fmt)
else()
  target_link_libraries(memplan_third_party INTERFACE fmt::fmt-header-only)
  target_compile_definitions(memplan_third_party INTERFACE FMT_HEADER_ONLY=1)
endif()
