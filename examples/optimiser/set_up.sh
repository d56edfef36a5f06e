#!/bin/sh
# Adds the app to the project in the folder given, and makes a token for optimise.py.
set -eu
project=$1

musterd -C "$project" app add trial "$(dirname "$0")/trial.py" --output point.json
umask 077
musterd -C "$project" token add optimiser --owner optimiser >"$project/token"
