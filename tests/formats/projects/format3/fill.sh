#!/bin/sh
set -e
read -r inflow ballast < inflow.txt
if [ -f level.rst ]; then
    [ "$(wc -c < ballast.rst)" -eq "$ballast" ]
    level=$(cat level.rst)
else
    head -c "$ballast" /dev/zero > ballast.rst
    level=$(cat forcing/start.txt)
    # A flaky program with an inflow of 2 fails at its first try, after it has saved its state.
    [ "$1 $inflow" != "flaky 2" ] || failure=1
fi
echo $((level + inflow)) > level.rst
cp level.rst level.out
exit "${failure:-0}"
