#!/bin/sh
printf 'level\n%s\n%s\n' "$(cat start.in)" "$1" > levels.csv
