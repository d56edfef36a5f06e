#!/bin/sh
# Adds the three apps to the project in the folder given, and submits the whole pipeline.
set -eu
project=$1 here=$(dirname "$0")
run() { musterd -C "$project" "$@"; }

run app add simulate "$here/simulate.py" --output walk.txt
run app add measure "$here/measure.py" --output reach.txt
run app add summarise "$here/summarise.py" --output table.csv

run submit simulate --name walk --from "$here/walks.csv" --report-immediately
run submit measure --name reach --each walk --report-immediately
run submit summarise --name table --gather reach --report-immediately
