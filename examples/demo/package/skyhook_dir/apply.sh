#!/bin/sh
set -eu

mkdir -p /etc/refit-demo
echo "$SKYHOOK_NODE_ORDER" >/etc/refit-demo/order
cp "$SKYHOOK_DIR/node-metadata/labels.json" /etc/refit-demo/
echo "installed as node $SKYHOOK_NODE_ORDER"
