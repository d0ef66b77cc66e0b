#!/bin/sh
set -eu

test -s /etc/refit-demo/upgraded
