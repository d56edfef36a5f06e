#!/bin/sh
# Makes the project in the folder given, with its app and a token for combine.py.
set -eu
project=$1

musterd init "$project" --name Primes
musterd -C "$project" app add primes "$(dirname "$0")/count_primes.py" --output count.txt
umask 077
musterd -C "$project" token add example --owner example >"$project/token"
