#!/bin/sh
exec sh "$STEP_ROOT/run.sh" "$1-check"
