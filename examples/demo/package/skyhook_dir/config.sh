#!/bin/sh
set -eu

if [ -e "$SKYHOOK_DIR/configmaps/motd" ]; then
  cp "$SKYHOOK_DIR/configmaps/motd" /etc/refit-demo/motd
fi
