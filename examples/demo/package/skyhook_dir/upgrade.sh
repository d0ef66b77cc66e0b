#!/bin/sh
set -eu

echo "$PREVIOUS_VERSION -> $CURRENT_VERSION" >/etc/refit-demo/upgraded
