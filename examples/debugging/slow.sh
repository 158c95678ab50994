#!/bin/sh
# Where does the time go? Writes digits.ingot, trace.json and report.html in the present folder.
# On a terminal, the longer commands show their progress.
set -eu
ingot compile "$(dirname "$0")/../digits/digits.onnx" -o digits.ingot --dim batch=1..256
ingot bench digits.ingot --shape image=256,1,8,8 --seconds 0.5 --profile --trace trace.json
ingot report digits.ingot --shape image=256,1,8,8 --seconds 0.5 -o report.html
