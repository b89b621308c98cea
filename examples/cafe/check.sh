#!/bin/sh
# The menu is in order, and has nothing twice.
sort -c -u menu.txt
