#!/bin/sh
set -eu

test ! -e /etc/refit-demo
