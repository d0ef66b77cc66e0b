#!/bin/sh
set -eu

rm -rf /etc/refit-demo
