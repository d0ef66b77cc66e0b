#!/bin/sh
# Runs <mode>.sh from the rollout's configMap, if it has one, in the folder of the other files.
set -eu

if [ -e "$SKYHOOK_DIR/configmaps/$1.sh" ]; then
  cd "$SKYHOOK_DIR/configmaps"
  exec sh -eu "./$1.sh"
fi
