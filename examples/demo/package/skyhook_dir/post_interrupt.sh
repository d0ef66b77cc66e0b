#!/bin/sh
set -eu

cat /proc/sys/kernel/random/boot_id >>/etc/refit-demo/boots
