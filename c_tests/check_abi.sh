#!/usr/bin/env bash
# Checks our library $1 and the headers in include/ against the original wheel's folder $2.
set -uo pipefail
library=$1 original=$2
cd "$(dirname "$0")/.."
headers=$(cd include && find . -name '*.h' | cut -c3- | sort)
strict=(-Wall -Wextra -Werror -pedantic -fsyntax-only)

includes() { printf '#include <%s>\n' "$@"; }
compile_c() { ${CC:-cc} -std=c11 "${strict[@]}" "$@" -x c -; }
compile_cxx() { ${CXX:-c++} -std=c++11 "${strict[@]}" "$@" -x c++ -; }
exports() { nm -D --defined-only "$1" | awk '$3 ~ /^(MX|NN)/ { print $3 }' | sort; }

# Our prototypes and typedefs, one a line, without those that define a struct, union or enum.
# The original's one union has no tag, so it is named by its typedef.
declarations() {
    includes $headers | ${CC:-cc} -E -I include -x c - |
        awk '/^# [0-9]/ { ours = $3 ~ /^"include\//; next } ours' | tr '\n' ' ' |
        sed -E 's/typedef (struct|union|enum)[^{;]*\{[^}]*\}[^;]*;//g; s/union //g; s/; */;\n/g'
}

exports_the_294_functions_of_the_original() {
    diff <(exports "$original/libmxnet.so") <(exports "$library") &&
        [[ $(exports "$library" | wc -l) == 294 ]]
}

headers_declare_every_export() {
    diff <(exports "$library") \
        <(declarations | grep -v '^ *typedef' | grep -oE '\b(MX|NN)\w+\(' | tr -d '(' | sort)
}

soname_is_libmxnet_so() {
    [[ $(readelf -d "$library") == *'soname: [libmxnet.so]'* ]]
}

# C lets a function or a typedef be declared twice only if the types agree.
prototypes_agree_with_the_original() {
    { includes stdbool.h $headers && declarations; } | compile_c -isystem "$original/include"
}

compile_alone_and_together() {
    for header in $headers; do includes "$header" | "$1" -I include || return; done
    includes $headers | "$1" -I include && includes $(sort -r <<<"$headers") | "$1" -I include
}

headers_compile_as_c() { compile_alone_and_together compile_c; }
headers_compile_as_cxx() { compile_alone_and_together compile_cxx; }

default_arguments_may_be_left_out() {
    compile_cxx -I include <c_tests/default_arguments.cc &&
        compile_cxx -isystem "$original/include" <c_tests/default_arguments.cc
}

checks=(exports_the_294_functions_of_the_original headers_declare_every_export
    soname_is_libmxnet_so prototypes_agree_with_the_original headers_compile_as_c)
if command -v ${CXX:-c++} >/dev/null; then
    checks+=(headers_compile_as_cxx default_arguments_may_be_left_out)
else
    echo "skipped: the checks in C++, as there is no C++ compiler"
fi

failed=0
for check in "${checks[@]}"; do
    if "$check"; then echo "ok      $check"; else echo "FAILED  $check" && ((++failed)); fi
done
echo "$((${#checks[@]} - failed)) passed, $failed failed"
((failed == 0))
