#!/bin/sh
set -eu

if [ -e "$SKYHOOK_DIR/configmaps/motd" ]; then
  cmp "$SKYHOOK_DIR/configmaps/motd" /etc/refit-demo/motd
fi
