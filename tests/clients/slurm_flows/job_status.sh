#!/bin/sh
# For Snakemake's cluster-generic executor.
case $(sacct -j "$1" -nXP -o State) in
    COMPLETED) echo success ;;
    PENDING | RUNNING | SUSPENDED) echo running ;;
    *) echo failed ;;
esac
