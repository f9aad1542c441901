#!/bin/sh
# Compresses every .py file of Python's standard library with one array, then checks them all with a job that
# depends on it.
#
# usage: examples/compress_stdlib.sh SCRATCH_FOLDER      with xce on the PATH
set -eu
mkdir -p "${1:?Name a scratch folder.}"
cd "$1"

STDLIB=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
export STDLIB
(cd "$STDLIB" && find . -name site-packages -prune -o -name '*.py' -print) > files.txt

compress=$(xce submit --name compress --each-line files.txt --output compress.log -- \
    sh -c 'mkdir -p "gz/${1%/*}" && gzip -c "$STDLIB/$1" > "gz/$1.gz"' sh {})

check=$(xce submit --name check --after "$compress" - <<'SCRIPT'
#!/bin/sh
#XCE --time 10m
#XCE --output check.log
while IFS= read -r file; do
    gzip -dc "gz/$file.gz" | cmp - "$STDLIB/$file" || exit 1
done < files.txt
echo "All $(wc -l < files.txt) files match."
SCRIPT
)

xce wait "$compress" "$check"
xce logs "$check"
