#!/bin/sh
# Builds driver.cpp and the runtime under ASan and UBSan, or the sanitizers given, and runs it.
set -eu
cd "$(dirname "$0")"
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
${CXX:-c++} -std=c++17 -O1 -g1 -Wall -Wextra -Werror -pthread -fsanitize="${1:-address,undefined,float-cast-overflow}" \
    -fno-sanitize-recover=all -I../../src ../../src/*.cpp ../../src/dynamics/*.cpp \
    embedding.cpp driver.cpp -o "$folder/driver"
"$folder/driver"
